rds_add_gtest(wire_test SOURCES congestion_map_test.cpp header_test.cpp
              LIBRARIES rds_objects LABELS unit)
