rds_add_gtest(attach_test
  SOURCES chaos_test.cpp crowd_test.cpp descriptor_test.cpp edges_test.cpp holders_test.cpp
          host_death_test.cpp isolation_test.cpp mailbox_test.cpp one_sided_test.cpp processes.cpp
          rings_test.cpp sharing_test.cpp take_over_test.cpp users_test.cpp
  LIBRARIES rds_objects
  LABELS system)
