# A sanitized library cannot be linked by an ordinary consumer.
if(RDS_SANITIZE)
  return()
endif()
foreach(case symbols manual installed deb rpm old_headers source_archive fetch_content)
  add_test(NAME packaging.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${case} ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging.${case} PROPERTIES LABELS system TIMEOUT 900 SKIP_RETURN_CODE 77
                       ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
endforeach()

# Never built: it gives clang-tidy the flags of a C file, where it would borrow those of C++.
add_library(consumer_for_lint OBJECT EXCLUDE_FROM_ALL consumer/consumer.c)
target_link_libraries(consumer_for_lint PRIVATE rds::rds)
