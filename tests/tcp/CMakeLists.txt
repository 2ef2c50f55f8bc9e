# Whoever links this also links rds_objects.
add_library(rds_fake_network STATIC fake_host.cpp fake_network.cpp)
target_include_directories(rds_fake_network PUBLIC ${PROJECT_SOURCE_DIR})
set_target_properties(rds_fake_network PROPERTIES UNITY_BUILD ON)

rds_add_gtest(tcp_unit_test
              SOURCES cluster.cpp descriptors_test.cpp errands_test.cpp frame_parser_test.cpp
                      kernel_peer_test.cpp nat_test.cpp paths_test.cpp peers_test.cpp uring_test.cpp
              LIBRARIES rds_fake_network rds_objects LABELS unit)

# The cases run once more as on a crowded lane, in one program, because most take no time.
if(RDS_SANITIZE)
  set(crowded_cases --gtest_filter=TcpPaths.*:TcpKernelPeer.*)
endif()
add_test(NAME tcp_unit_test.crowded COMMAND tcp_unit_test --gtest_brief=1 ${crowded_cases})
set_tests_properties(tcp_unit_test.crowded PROPERTIES LABELS unit TIMEOUT ${case_timeout}
                                                      ENVIRONMENT LIBRDS_TEST_CROWDED=1)

add_library(tcp_system_support STATIC system.cpp)
target_link_libraries(tcp_system_support PUBLIC rds::rds GTest::gtest ${CMAKE_DL_LIBS})
target_compile_options(tcp_system_support PRIVATE -O0)
target_compile_definitions(tcp_system_support PUBLIC
                           RDS_BUILT_WITH_URING=$<TARGET_EXISTS:PkgConfig::RDS_URING>)

rds_add_gtest(tcp_system_test
              SOURCES delivery_system_test.cpp faults_system_test.cpp host_system_test.cpp
                      paths_system_test.cpp threads_system_test.cpp
              LIBRARIES tcp_system_support LABELS system)
