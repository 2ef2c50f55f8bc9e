if(RDS_BUILD_APPS)
  rds_add_shell_tests()
endif()
