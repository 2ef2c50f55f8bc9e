rds_add_gtest(oracle_test SOURCES options_test.cpp ../attach/processes.cpp
              LIBRARIES rds_objects LABELS system)
