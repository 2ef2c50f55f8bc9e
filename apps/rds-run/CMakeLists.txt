# The preload library has its own copy of librds, and exports the rds_* calls, so that a program
# which is also linked with librds uses only that copy.
set(preload_folder ${CMAKE_INSTALL_LIBDIR}/rds)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
add_library(rds-preload MODULE
  preload/descriptor_calls.cpp
  preload/descriptors.cpp
  preload/file_calls.cpp
  preload/poll_calls.cpp
  preload/rds_tools_calls.cpp
  preload/socket_calls.cpp)
target_link_libraries(rds-preload PRIVATE rds_objects ${CMAKE_DL_LIBS})
# -z now binds every symbol at load time, because doing so on first use is not safe in a signal
# handler.
target_link_options(rds-preload PRIVATE LINKER:--version-script=${exports} LINKER:-z,now)
set_target_properties(rds-preload PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH "")
install(TARGETS rds-preload LIBRARY DESTINATION ${preload_folder})

add_executable(rds-run init.cpp main.cpp program.cpp transient_daemon.cpp)
target_link_libraries(rds-run PRIVATE rds_tool_base)
target_compile_definitions(rds-run PRIVATE RDS_PRELOAD_NAME="$<TARGET_FILE_NAME:rds-preload>"
                                           RDS_INSTALLED_PRELOAD_FOLDER="${bin_to_lib}/rds")
add_dependencies(rds-run rds-preload rdsd)
rds_install_tool(rds-run)
