# The targets `package`, a .deb, and `package_source`, a .tar.gz.
set(CPACK_PACKAGE_NAME librds)
set(CPACK_PACKAGE_CONTACT "The librds authors")
set(CPACK_PACKAGE_DESCRIPTION
    "Reliable, ordered datagrams over RDMA or TCP, with the wire protocol and the
socket calls of Linux's RDS, and with no kernel module. This package has the
libraries, the headers, the tools and the manual.")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)

set(CPACK_GENERATOR DEB)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
set(CPACK_DEBIAN_PACKAGE_CONFLICTS rds-tools) # Its programs have the same names.

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME librds-${PROJECT_VERSION})
set(regex_specials "([][+.*()^$?|\\\\])")
string(REGEX REPLACE ${regex_specials} "\\\\\\1" source_regex ${PROJECT_SOURCE_DIR})
string(REGEX REPLACE ${regex_specials} "\\\\\\1" binary_regex ${PROJECT_BINARY_DIR})
set(CPACK_SOURCE_IGNORE_FILES "^${source_regex}/(build[^/]*|\\.git|\\.cache)(/|$)"
                              "^${binary_regex}/")

include(CPack)
