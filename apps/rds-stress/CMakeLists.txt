# Everything but main is a library, for the unit tests and the build on the kernel's AF_RDS.
add_library(rds_stress_parts STATIC
  control.cpp
  cpu.cpp
  key_meter.cpp
  message.cpp
  options.cpp
  options_block.cpp
  pair.cpp
  parameters.cpp
  perfdata.cpp
  report.cpp
  run.cpp
  task.cpp
  team.cpp
  transfers.cpp)
target_link_libraries(rds_stress_parts PUBLIC rds_tool_common)

add_executable(rds-stress main.cpp)
target_link_libraries(rds-stress PRIVATE rds_stress_parts rds_tool_common rds::rds)
rds_install_tool(rds-stress)
