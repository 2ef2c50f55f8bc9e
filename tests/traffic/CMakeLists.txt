add_library(traffic_objects OBJECT channel.cpp exchange.cpp info.cpp main.cpp options.cpp stream.cpp)
target_include_directories(traffic_objects PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(traffic_objects PROPERTIES UNITY_BUILD ON)

add_executable(traffic)
target_link_libraries(traffic PRIVATE traffic_objects rds::rds Threads::Threads)
add_dependencies(threaded_tests traffic)
add_executable(traffic-kernel)
target_link_libraries(traffic-kernel PRIVATE traffic_objects rds_kernel Threads::Threads)

rds_add_gtest(traffic_test SOURCES stream_test.cpp stream.cpp LABELS unit)

add_test(NAME traffic.loop.drops
         COMMAND traffic --both-ends --pings 3 --drops 50 10.0.0.1 10.0.0.2)
add_test(NAME traffic.loop.slow_reader COMMAND traffic --both-ends --slow-reader fd00::1 fd00::2)
set_tests_properties(traffic.loop.drops traffic.loop.slow_reader PROPERTIES
                     LABELS unit-threaded TIMEOUT 180 ENVIRONMENT RDS_TRANSPORT=loop)
