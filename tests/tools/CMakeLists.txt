if(NOT RDS_BUILD_APPS)
  return()
endif()

rds_add_gtest(tools_test
  SOURCES common_test.cpp info_test.cpp ping_test.cpp stress_options_test.cpp
          stress_protocol_test.cpp stress_run_test.cpp
  LIBRARIES rds_info_parts rds_ping_parts rds_stress_parts rds_tool_common rds::rds
  LABELS unit)

# The same rds-stress on the kernel's AF_RDS, as a peer in the lab.
add_executable(rds-stress-kernel ${PROJECT_SOURCE_DIR}/apps/rds-stress/main.cpp)
target_link_libraries(rds-stress-kernel PRIVATE rds_stress_parts rds_tool_common rds_kernel)

# Each function test_NAME of a script is the test SCRIPT.NAME.
file(GLOB scripts CONFIGURE_DEPENDS *_test.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts})
foreach(script ${scripts})
  cmake_path(GET script STEM stem)
  file(STRINGS ${script} cases REGEX "^test_[a-z0-9_]+\\(\\) {$")
  list(TRANSFORM cases REPLACE "^test_([a-z0-9_]+).*" "\\1")
  foreach(case ${cases})
    add_test(NAME ${stem}.${case}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-case ${PROJECT_BINARY_DIR} ${script} ${case})
    set_tests_properties(${stem}.${case} PROPERTIES LABELS system SKIP_RETURN_CODE 77 TIMEOUT 180)
  endforeach()
endforeach()
