rds_add_gtest(no_memory_test SOURCES no_memory_test.cpp ../attach/processes.cpp
              LIBRARIES rds_objects LABELS system)

# A sanitizer's own thread and descriptors would change what these cases observe.
if(RDS_SANITIZE OR NOT RDS_BUILD_APPS)
  return()
endif()

# The same cases twice: linked with librds, and on AF_RDS for rds-run.
foreach(program guest-linked guest-plain)
  add_executable(${program} descriptor_cases.c guest.c process_cases.c ../support/c_cases.c)
  target_compile_definitions(${program} PRIVATE _GNU_SOURCE)
  target_link_libraries(${program} PRIVATE Threads::Threads)
  # So that the library finds the program's getgrnam_r.
  set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
endforeach()
target_compile_definitions(guest-linked PRIVATE GUEST_IS_LINKED)
target_link_libraries(guest-linked PRIVATE rds::rds)

rds_add_shell_tests()
