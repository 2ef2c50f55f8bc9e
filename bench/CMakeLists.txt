# Under a sanitizer its figures would mean nothing.
if(RDS_SANITIZE)
  return()
endif()

add_library(rds_bench_common OBJECT main.cpp rds_system.cpp system.cpp usage.cpp workload.cpp)
target_link_libraries(rds_bench_common PUBLIC rds_tool_common)

add_executable(rds-bench tcp_system.cpp zerocopy_systems.cpp)
target_link_libraries(rds-bench PRIVATE rds_bench_common rds::rds)
add_executable(rds-bench-kernel)
target_link_libraries(rds-bench-kernel PRIVATE rds_bench_common rds_tool_common rds_kernel)

add_executable(rds-bench-lock-share lock_share.cpp)
target_link_libraries(rds-bench-lock-share PRIVATE rds_bench_common rds_tool_common rds_objects)

if(RDS_HAVE_RDMA)
  add_executable(rds-bench-cost cost.cpp null_device.cpp)
  target_include_directories(rds-bench-cost SYSTEM PRIVATE ${RDS_RDMACM_INCLUDE_DIR})
  target_link_libraries(rds-bench-cost PRIVATE rds::rds ${CMAKE_DL_LIBS})
  set_target_properties(rds-bench-cost PROPERTIES ENABLE_EXPORTS ON)
endif()

# Programs of their own, because the lab would spend seconds on loading these libraries.
set(peers zeromq:libzmq ucx:ucx)
if(RDS_HAVE_TLS)
  list(APPEND peers openssl:openssl)
endif()
foreach(peer ${peers})
  string(REPLACE ":" ";" peer ${peer})
  list(POP_FRONT peer name package)
  pkg_check_modules(RDS_BENCH_${name} QUIET IMPORTED_TARGET ${package})
  if(RDS_BENCH_${name}_FOUND)
    add_executable(rds-bench-${name} ${name}_system.cpp)
    target_link_libraries(rds-bench-${name} PRIVATE rds_bench_common rds::rds PkgConfig::RDS_BENCH_${name})
  endif()
endforeach()

add_test(NAME bench.runs_every_case
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/bench --smoke --build ${PROJECT_BINARY_DIR}
                 --out ${CMAKE_CURRENT_BINARY_DIR}/smoke)
set_tests_properties(bench.runs_every_case PROPERTIES LABELS system TIMEOUT 300)
