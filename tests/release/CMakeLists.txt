# A sanitized library cannot be loaded into the release's ordinary programs.
if(RDS_SANITIZE OR NOT RDS_BUILD_APPS)
  return()
endif()

rds_add_shell_tests()
get_directory_property(cases TESTS)
set_tests_properties(${cases} PROPERTIES FIXTURES_REQUIRED release
                     ENVIRONMENT BUILD=${PROJECT_BINARY_DIR})

add_test(NAME release_test.build
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build ${PROJECT_BINARY_DIR}/release)
set_tests_properties(release_test.build PROPERTIES
  FIXTURES_SETUP release LABELS system SKIP_RETURN_CODE 77 TIMEOUT 900
  ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER};CMAKE_GENERATOR=${CMAKE_GENERATOR}")
