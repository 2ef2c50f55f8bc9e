if(NOT RDS_BUILD_APPS)
  return()
endif()

add_executable(unmodified descriptor_cases.c process_cases.c unmodified.c ../support/c_cases.c)
target_compile_options(unmodified PRIVATE -O2 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
target_compile_definitions(unmodified PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)

rds_add_shell_tests()
