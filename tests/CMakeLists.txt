find_package(GTest REQUIRED)
include(GoogleTest)

# ASan's build compiles every test. TSan's compiles and runs only those whose label ends in
# `-threaded`: the other unit tests have no second thread, and the shell tests add none.
add_custom_target(threaded_tests)

# GCC 12 leaves this check off. Without it, ASan trips over its own marks on the stack when a thread
# is cancelled.
set(sanitizer_options ASAN_OPTIONS=string_prepend:detect_stack_use_after_return=1:)

# A sanitizer makes a program several times slower.
if(RDS_SANITIZE)
  set(case_timeout 600)
else()
  set(case_timeout 180)
endif()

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
  # A system test runs the real library, and so its thread.
  list(TRANSFORM arg_LABELS REPLACE "^system$" system-threaded)
  if(arg_LABELS MATCHES -threaded)
    add_dependencies(threaded_tests ${name})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT ${case_timeout} LABELS "${arg_LABELS}"
                                  ENVIRONMENT_MODIFICATION ${sanitizer_options})
endfunction()

# rds_add_shell_tests(): each function test_NAME in this folder's SCRIPT_test.sh is a test.
function(rds_add_shell_tests)
  file(GLOB scripts CONFIGURE_DEPENDS *_test.sh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts})
  foreach(script ${scripts})
    cmake_path(GET script STEM stem)
    file(READ ${script} text)
    string(REGEX MATCHALL "\ntest_[a-z0-9_]+\\(\\)" cases "${text}")
    list(TRANSFORM cases REPLACE "\ntest_([a-z0-9_]+).*" "\\1")
    foreach(case ${cases})
      add_test(NAME ${stem}.${case}
               COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/run-case ${PROJECT_BINARY_DIR} ${script}
                       ${case})
      set_tests_properties(${stem}.${case} PROPERTIES
                           LABELS system SKIP_RETURN_CODE 77 TIMEOUT ${case_timeout}
                           ENVIRONMENT_MODIFICATION SANITIZERS=set:${RDS_SANITIZE})
    endforeach()
  endforeach()
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# No sanitized test runs these. They are for the lab or the soak, or only have to compile.
if(RDS_SANITIZE)
  foreach(target cpp_strict_header imitation one-sided one-sided-kernel one_sided_objects rdma-cases
                 rds-stress-kernel rds_static soak-node)
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
  endforeach()
endif()
