# The parts that need only the C API are a library, so that the unit tests can link them.
add_library(rds_info_parts STATIC check_report.cpp counter_meanings.cpp devices.cpp options.cpp
                                  prometheus.cpp readiness.cpp sections.cpp snapshot.cpp table.cpp)
target_link_libraries(rds_info_parts PUBLIC rds_tool_common)
target_compile_definitions(rds_info_parts PRIVATE RDS_TOOL_VERSION="${PROJECT_VERSION}")

# --check asks the library's internals, so like rdsd it has its own copy of them.
add_executable(rds-info examine.cpp main.cpp)
target_link_libraries(rds-info PRIVATE rds_info_parts rds_tool_common rds_objects)
if(RDS_HAVE_RDMA)
  target_include_directories(rds-info SYSTEM PRIVATE ${RDS_RDMACM_INCLUDE_DIR})
endif()
rds_install_tool(rds-info)
