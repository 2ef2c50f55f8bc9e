add_executable(soak-node node.cpp)
target_link_libraries(soak-node PRIVATE rds::rds)

if(RDS_SANITIZE)
  add_test(NAME soak.short
           COMMAND sh -c "echo 'skipped: a sanitizer makes resident memory grow' && exit 77")
else()
  add_test(NAME soak.short COMMAND ${PROJECT_SOURCE_DIR}/scripts/soak --build ${PROJECT_BINARY_DIR}
                                   --nodes 4 --tick 20 5s)
endif()
set_tests_properties(soak.short PROPERTIES LABELS system SKIP_RETURN_CODE 77 TIMEOUT 300)
