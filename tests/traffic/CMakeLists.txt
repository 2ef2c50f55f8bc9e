add_library(traffic_objects OBJECT channel.cpp exchange.cpp info.cpp main.cpp options.cpp stream.cpp)
target_include_directories(traffic_objects PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(traffic_objects PROPERTIES UNITY_BUILD ON)

add_executable(traffic-kernel)
target_link_libraries(traffic-kernel PRIVATE traffic_objects rds_kernel Threads::Threads)

if(EXISTS ${PROJECT_SOURCE_DIR}/rds/socket/api.cpp)
  add_executable(traffic)
  target_link_libraries(traffic PRIVATE traffic_objects rds::rds Threads::Threads)
endif()
