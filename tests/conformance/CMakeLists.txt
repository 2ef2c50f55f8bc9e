file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp observations/*.cpp)
add_library(conformance_objects OBJECT ${sources})
target_include_directories(conformance_objects PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(conformance_objects PRIVATE CONFORMANCE_DATA="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(conformance_objects PRIVATE -O0)
set_target_properties(conformance_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

add_executable(conformance-kernel)
target_link_libraries(conformance-kernel PRIVATE conformance_objects rds_kernel Threads::Threads)
add_executable(conformance)
target_link_libraries(conformance PRIVATE conformance_objects rds::rds Threads::Threads)
add_dependencies(threaded_tests conformance)
if(RDS_SANITIZE MATCHES thread)
  target_compile_definitions(conformance_objects PRIVATE RDS_UNDER_TSAN)
endif()

foreach(transport loop tcp rdma)
  add_test(NAME conformance.memory.${transport} COMMAND conformance librds,memory,${transport})
  set_tests_properties(conformance.memory.${transport} PROPERTIES LABELS unit-threaded TIMEOUT 300
                       ENVIRONMENT "RDS_TRANSPORT=loop;RDS_STARTUP_HOLD_MS=0;RDS_LOG=error")
endforeach()

set(setups uring epoll)
if(RDS_BUILD_APPS)
  list(APPEND setups attached preload)
  add_dependencies(threaded_tests conformance-kernel rds-run)
endif()
foreach(setup ${setups})
  add_test(NAME conformance.tcp.${setup}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE_DIR:conformance> ${setup})
  set_tests_properties(conformance.tcp.${setup} PROPERTIES
                       LABELS system-threaded TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()

# With a new host after each observation, the whole suite would take minutes.
if(RDS_BUILD_APPS AND NOT RDS_SANITIZE)
  add_test(NAME conformance.tcp.killed
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE_DIR:conformance> killed
                   connect delivery)
  set_tests_properties(conformance.tcp.killed PROPERTIES
                       LABELS system TIMEOUT 300 SKIP_RETURN_CODE 77)
endif()
