rds_add_gtest(api_test
              SOURCES blocking_test.cpp delivery_test.cpp descriptor_test.cpp faults_test.cpp
                      event_loop_test.cpp port_events_test.cpp
                      heap.cpp heap_test.cpp interruption_test.cpp one_sided_test.cpp threads.cpp
                      threads_test.cpp
              LIBRARIES rds::rds LABELS unit-threaded)

rds_add_gtest(api_system_test SOURCES processes_test.cpp threads.cpp
              LIBRARIES tcp_system_support LABELS system)
