file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
target_sources(rds_objects PRIVATE ${sources})
target_compile_definitions(rds_objects PRIVATE RDS_LIBRARY_VERSION="${PROJECT_VERSION}")

# A folder with the public headers alone: all that is installed, and all that a consumer sees.
set(public_headers ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${public_headers}/rds/cpp)
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.h *.hpp cpp/*.hpp)
foreach(header ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${public_headers}/rds/${header} SYMBOLIC)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rds/${folder})
endforeach()

add_library(rds SHARED)
add_library(rds_static STATIC)
foreach(library rds rds_static)
  add_library(rds::${library} ALIAS ${library})
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:rds_objects>)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${public_headers}>)
  # For <rds/rds.hpp>. CMake refuses the bare feature in a project that has only C.
  target_compile_features(${library} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME rds)
endforeach()

set(symbol_map ${CMAKE_CURRENT_SOURCE_DIR}/rds.map)
set_target_properties(rds PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                     LINK_DEPENDS ${symbol_map} INSTALL_RPATH "")
# nodelete: the background thread and the exit handler outlive a dlclose.
target_link_options(rds PRIVATE LINKER:--version-script=${symbol_map} LINKER:-z,nodelete)
