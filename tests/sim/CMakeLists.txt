add_executable(rds-sim actions.cpp client.cpp ledger.cpp main.cpp plan.cpp process.cpp
                       shortage.cpp simulation.cpp tcp_medium.cpp transfers.cpp
                       take_over/host_process.cpp take_over/program.cpp take_over/program_rings.cpp
                       take_over/store_trap.cpp take_over/take_over.cpp)
# take_over/store_trap.hpp says why.
target_link_options(rds-sim PRIVATE LINKER:--wrap=mmap,--wrap=munmap,--wrap=fallocate,--wrap=syscall)
target_link_libraries(rds-sim PRIVATE rds_fake_network rds_objects)
target_compile_definitions(rds-sim PRIVATE RDS_SIM_HAS_RDMA=$<BOOL:${RDS_HAVE_RDMA}>)
if(RDS_HAVE_RDMA)
  target_sources(rds-sim PRIVATE rdma_medium.cpp)
  target_link_libraries(rds-sim PRIVATE rds_fake_fabric)
endif()
set_target_properties(rds-sim PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

# The sanitizers make a seed many times dearer.
if(RDS_SANITIZE)
  set(seeds 100)
  set(take_over_seeds 100)
else()
  set(seeds 1500)
  set(take_over_seeds 2000)
endif()
add_test(NAME sim.quick COMMAND rds-sim 1 ${seeds})
add_test(NAME sim.take_over COMMAND rds-sim --take-over 1 ${take_over_seeds})
# In this seed a host dies as it stores a message for a stopped program, which misses the take-over.
add_test(NAME sim.take_over_without_the_receiver COMMAND rds-sim --take-over 36959 1)
# In this one the host takes a cancel that cancels nothing, while it refuses a ring.
add_test(NAME sim.take_over_with_an_empty_cancel COMMAND rds-sim --take-over 49270 1)
add_test(NAME sim.replay COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/replay-test $<TARGET_FILE:rds-sim>)
set_tests_properties(sim.quick sim.take_over sim.take_over_without_the_receiver
                     sim.take_over_with_an_empty_cancel sim.replay PROPERTIES
                     LABELS unit TIMEOUT 300 SKIP_RETURN_CODE 77)
