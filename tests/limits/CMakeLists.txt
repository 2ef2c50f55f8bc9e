rds_add_gtest(limits_test SOURCES peers_test.cpp processes_test.cpp
              LIBRARIES tcp_system_support LABELS system)
