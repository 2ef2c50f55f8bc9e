if(NOT RDS_BUILD_APPS)
  return()
endif()

rds_add_gtest(tools_test
  SOURCES common_test.cpp info_check_test.cpp info_records_test.cpp info_test.cpp ping_test.cpp
          stress_options_test.cpp stress_protocol_test.cpp stress_run_test.cpp
  LIBRARIES rds_info_parts rds_ping_parts rds_stress_parts rds_tool_common rds::rds
  LABELS unit)

# The same rds-stress on the kernel's AF_RDS, as a peer in the lab.
add_executable(rds-stress-kernel ${PROJECT_SOURCE_DIR}/apps/rds-stress/main.cpp)
target_link_libraries(rds-stress-kernel PRIVATE rds_stress_parts rds_tool_common rds_kernel)

add_executable(rds_tools_habits rds_tools_habits.c)
target_compile_options(rds_tools_habits PRIVATE -O0 -Wno-uninitialized)

rds_add_shell_tests()
