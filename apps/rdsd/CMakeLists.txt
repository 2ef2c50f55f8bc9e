add_executable(rdsd hosting.cpp keeper.cpp main.cpp)
target_link_libraries(rdsd PRIVATE rds_tool_common rds_objects)
rds_install_tool(rdsd)

# The unit names the program without a folder, so it holds for both /usr and /usr/local.
install(FILES rdsd.service DESTINATION lib/systemd/system)
