# Everything but main is a library, so that the unit tests can link it.
add_library(rds_ping_parts STATIC options.cpp pinger.cpp report.cpp)
target_link_libraries(rds_ping_parts PUBLIC rds_tool_common)

add_executable(rds-ping main.cpp)
target_link_libraries(rds-ping PRIVATE rds_ping_parts rds_tool_common rds::rds)
rds_install_tool(rds-ping)
