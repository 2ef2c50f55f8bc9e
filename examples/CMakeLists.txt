function(rds_add_example name source)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE rds::rds ${ARGN})
  target_compile_options(example_${name} PRIVATE -O0)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name} UNITY_BUILD OFF
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

foreach(name hello echo_server echo_client epoll_loop rdma_read failover)
  rds_add_example(${name} ${name}.cpp)
endforeach()
rds_add_example(store store/main.cpp)
rds_add_example(echo_server_c echo_server.c)
rds_add_example(echo_client_c echo_client.c)

find_package(GTest REQUIRED)
rds_add_example(unit_test unit_test.cpp GTest::gtest_main)
