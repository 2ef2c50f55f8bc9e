if(NOT RDS_HAVE_RDMA)
  return()
endif()

# The fabric in memory. Whoever links it also links rds_objects.
add_library(rds_fake_fabric STATIC fake/cm.cpp fake/network.cpp fake/verbs.cpp)
target_include_directories(rds_fake_fabric PUBLIC ${PROJECT_SOURCE_DIR})
set_target_properties(rds_fake_fabric PROPERTIES UNITY_BUILD ON)

rds_add_gtest(rdma_test
  SOURCES cluster.cpp raw_peer.cpp conduit_test.cpp cm_handler_test.cpp connect_data_test.cpp
          framing_test.cpp recovery_test.cpp system_fabric_test.cpp transfer_test.cpp
          system_chain_test.cpp ../core/rig.cpp fallback_test.cpp paths_test.cpp
  LIBRARIES rds_fake_fabric rds_objects
  LABELS unit)
target_include_directories(rdma_test SYSTEM PRIVATE ${RDS_RDMACM_INCLUDE_DIR})

# For the lab's suites.
add_library(one_sided_objects OBJECT one_sided.cpp)
target_include_directories(one_sided_objects PRIVATE ${PROJECT_SOURCE_DIR})
add_executable(one-sided)
target_link_libraries(one-sided PRIVATE one_sided_objects rds::rds)
add_executable(one-sided-kernel)
target_link_libraries(one-sided-kernel PRIVATE one_sided_objects rds_kernel)
add_executable(rdma-cases cases.cpp)
target_link_libraries(rdma-cases PRIVATE rds::rds Threads::Threads ${CMAKE_DL_LIBS})
add_library(imitation MODULE imitation/shim.cpp)
target_include_directories(imitation SYSTEM PRIVATE ${RDS_RDMACM_INCLUDE_DIR})
target_link_libraries(imitation PRIVATE ${RDS_IBVERBS_LIBRARY} ${CMAKE_DL_LIBS})
