# Lays out the Python package in this folder's build directory, ready to import or to zip. pip builds
# this folder as a project of its own, and the tests add it to the main build.
if(NOT TARGET rds)
  cmake_minimum_required(VERSION 3.22)
  project(librds_python LANGUAGES C CXX)
  add_subdirectory(.. library EXCLUDE_FROM_ALL)
endif()

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${CMAKE_CURRENT_BINARY_DIR}/librds)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS librds/*.py librds/*.pyi librds/py.typed)
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

# The package brings the shared library along, and does not link the static one. So a process that
# also has librds from rds-run or from another extension still has only one.
Python3_add_library(rds_python MODULE native.c)
target_link_libraries(rds_python PRIVATE rds::rds)
set_target_properties(rds_python PROPERTIES
  OUTPUT_NAME _native.abi3 LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD OFF
  INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
add_custom_command(TARGET rds_python POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:rds>
          ${package}/$<TARGET_SONAME_FILE_NAME:rds>)
