find_package(GTest REQUIRED)
include(GoogleTest)

# The programs of the tests labelled `unit`, which is all that the sanitizer builds compile.
add_custom_target(unit_tests)

# rds_add_gtest(NAME [SOURCES ...] [LIBRARIES ...] [LABELS ...]): one GoogleTest program, whose
# cases ctest runs one by one. Its sources are compiled a few at a time, because parsing GoogleTest
# is most of the cost; so the names in their anonymous namespaces have to differ.
function(rds_add_gtest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;LABELS")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
  if(unit IN_LIST arg_LABELS)
    add_dependencies(unit_tests ${name})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 180 LABELS "${arg_LABELS}")
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
