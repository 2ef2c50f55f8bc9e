rds_add_gtest(attach_test
  SOURCES crowd_test.cpp host_death_test.cpp isolation_test.cpp processes.cpp sharing_test.cpp
          users_test.cpp
  LIBRARIES rds_objects
  LABELS system)
