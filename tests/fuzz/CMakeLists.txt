# scripts/fuzz links the fuzzers with libFuzzer. Any other build links them with a small driver
# that mutates their seeds from a fixed random seed, and runs that as a test.
option(RDS_LIBFUZZER "Link the fuzzers with libFuzzer" OFF)

set(fuzzers attach control frames ledger settings tcp_handshake tcp_stream)
if(RDS_HAVE_RDMA)
  list(APPEND fuzzers connect_data rdma_frames)
endif()
list(TRANSFORM fuzzers APPEND _fuzzer.cpp OUTPUT_VARIABLE sources)

add_executable(fuzzers ${sources} ../core/rig.cpp ../tcp/cluster.cpp)
target_link_libraries(fuzzers PRIVATE rds_fake_network rds_objects)
set_target_properties(fuzzers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

if(RDS_LIBFUZZER)
  target_sources(fuzzers PRIVATE libfuzzer_main.cpp)
  target_link_options(fuzzers PRIVATE -fsanitize=fuzzer)
  return()
endif()

target_sources(fuzzers PRIVATE seeded_main.cpp)
target_compile_options(fuzzers PRIVATE -O0)
foreach(fuzzer ${fuzzers})
  add_test(NAME fuzz.${fuzzer} COMMAND fuzzers ${fuzzer})
  set_tests_properties(fuzz.${fuzzer} PROPERTIES LABELS unit TIMEOUT 180)
endforeach()
