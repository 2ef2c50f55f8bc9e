find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# What all the tools share.
add_library(rds_tool_base STATIC
  command_line.cpp
  endpoint.cpp
  failure.cpp
  histogram.cpp
  json.cpp
  library_settings.cpp
  numbers.cpp
  stop_signal.cpp)
target_include_directories(rds_tool_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rds_tool_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                                    PRIVATE CLI11::CLI11)
# From fmt 12.2, <fmt/core.h> has fmt::format only on request.
target_compile_definitions(rds_tool_base PUBLIC FMT_DEPRECATED_HEAVY_CORE)
set_source_files_properties(command_line.cpp PROPERTIES
                            COMPILE_DEFINITIONS RDS_TOOL_VERSION="${PROJECT_VERSION}")
# Optimising these two takes longer than compiling all the rest, and neither is on a hot path.
set_source_files_properties(command_line.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)

# rds_tool_base, plus the code that calls the C API. It does not link librds, so that the tests can
# put the kernel's AF_RDS behind the same code.
add_library(rds_tool_common STATIC info.cpp rds_socket.cpp)
target_link_libraries(rds_tool_common PUBLIC rds_tool_base)

# rds_install_tool(NAME): the program and its manual page.
function(rds_install_tool name)
  install(TARGETS ${name})
  install(FILES ${PROJECT_SOURCE_DIR}/docs/man/${name}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endfunction()
