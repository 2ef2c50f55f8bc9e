# All but main, for the unit tests.
add_library(rds_info_parts STATIC options.cpp prometheus.cpp sections.cpp snapshot.cpp table.cpp)
target_link_libraries(rds_info_parts PUBLIC rds_tool_common)

add_executable(rds-info main.cpp)
target_link_libraries(rds-info PRIVATE rds_info_parts rds_tool_common rds::rds)
rds_install_tool(rds-info)
