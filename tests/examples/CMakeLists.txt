foreach(case hello echo epoll_loop rdma_read failover failover_under_rdsd store unit_test readme
             excerpts released_sources)
  add_test(NAME examples.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${case} ${PROJECT_BINARY_DIR}/examples)
  set_tests_properties(examples.${case} PROPERTIES LABELS system TIMEOUT 120 SKIP_RETURN_CODE 77
                       ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
