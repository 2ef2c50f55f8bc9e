rds_add_gtest(core_test
              SOURCES ack_test.cpp congestion_test.cpp connection_test.cpp crowding_test.cpp
                      kernel_tcp_test.cpp memory_test.cpp peer_event_test.cpp reactor_test.cpp
                      receive_test.cpp rig.cpp socket_test.cpp spin_policy_test.cpp
                      transfer_test.cpp turns_test.cpp
              LIBRARIES rds_objects LABELS unit)
