# The targets `package`, a .deb or an .rpm, and `package_source`, a .tar.gz.
set(CPACK_PACKAGE_NAME librds)
set(CPACK_PACKAGE_CONTACT "The librds authors")
set(CPACK_PACKAGE_DESCRIPTION
    "Reliable, ordered datagrams over RDMA or TCP, with the wire protocol and the
socket calls of Linux's RDS, and with no kernel module. This package has the
libraries, the headers, the tools and the manual.")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)

# The system's own kind. `cpack -G` chooses another.
if(EXISTS /etc/redhat-release)
  set(CPACK_GENERATOR RPM)
else()
  set(CPACK_GENERATOR DEB)
endif()

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
# OpenSSL is loaded only for TLS, so the list of linked libraries does not show it.
if(RDS_HAVE_TLS)
  string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS ", libssl3")
  set(CPACK_RPM_PACKAGE_SUGGESTS openssl-libs)
endif()
set(CPACK_DEBIAN_PACKAGE_CONFLICTS rds-tools) # Its programs have the same names.

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_RELEASE_DIST ON)
set(CPACK_RPM_PACKAGE_LICENSE MIT)
set(CPACK_RPM_PACKAGE_GROUP "System Environment/Libraries")
set(CPACK_RPM_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_CONFLICTS rds-tools)
set(CPACK_RPM_PACKAGE_RELOCATABLE OFF)
# The system's folders. Two packages that own one with different modes cannot be installed together.
set(shared_folders ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_LIBDIR}/cmake
    ${CMAKE_INSTALL_LIBDIR}/pkgconfig lib/systemd lib/systemd/system ${CMAKE_INSTALL_MANDIR}
    ${CMAKE_INSTALL_MANDIR}/man1 ${CMAKE_INSTALL_MANDIR}/man3 ${CMAKE_INSTALL_MANDIR}/man7)
list(TRANSFORM shared_folders PREPEND /usr/ OUTPUT_VARIABLE
     CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION)

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME librds-${PROJECT_VERSION})
set(regex_specials "([][+.*()^$?|\\\\])")
string(REGEX REPLACE ${regex_specials} "\\\\\\1" source_regex ${PROJECT_SOURCE_DIR})
string(REGEX REPLACE ${regex_specials} "\\\\\\1" binary_regex ${PROJECT_BINARY_DIR})
set(CPACK_SOURCE_IGNORE_FILES "^${source_regex}/(build[^/]*|\\.git|\\.cache)(/|$)"
                              "^${binary_regex}/")

include(CPack)
