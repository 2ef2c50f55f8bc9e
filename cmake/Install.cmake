# Installs the libraries, the CMake package and the pkg-config file. All of them work from whatever
# prefix they end up under.
include(CMakePackageConfigHelpers)

# What the static library needs, as -l flags: the transports' libraries, and the C++ runtime, which
# a C compiler leaves out.
function(rds_static_link_flags result)
  set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
  get_target_property(pending rds_objects LINK_LIBRARIES)
  set(flags)
  foreach(library ${pending} ${runtime})
    if(library MATCHES "^PkgConfig::")
      get_target_property(library ${library} INTERFACE_LINK_LIBRARIES)
    elseif(library MATCHES "::")
      continue()
    endif()
    list(TRANSFORM library REPLACE "^.*/lib([^/]+)\\.(so|a)$" "\\1")
    list(TRANSFORM library REPLACE "^([^-].*)$" "-l\\1")
    list(APPEND flags ${library})
  endforeach()
  list(REMOVE_DUPLICATES flags)
  set(${result} ${flags} -pthread PARENT_SCOPE)
endfunction()

rds_static_link_flags(static_link_flags)
target_link_libraries(rds_static INTERFACE ${static_link_flags})

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/rds)
install(TARGETS rds rds_static EXPORT rds INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT rds FILE rdsConfig.cmake NAMESPACE rds:: DESTINATION ${package_directory})
write_basic_package_version_file(rdsConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/rdsConfigVersion.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_link_flags " " static_link_flags)
configure_file(cmake/rds.pc.in rds.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rds.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/librds RENAME copyright)
