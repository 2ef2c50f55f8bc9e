rds_add_gtest(cpp_test
  SOURCES address_test.cpp configuration_test.cpp notifications_test.cpp one_sided_test.cpp
          socket_test.cpp
  LIBRARIES rds::rds
  LABELS unit-threaded)
target_compile_definitions(cpp_test PRIVATE EXPECTED_VERSION="${PROJECT_VERSION}")
# Users compile <rds/rds.hpp> with their own warnings.
set(strict_warnings -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wmissing-field-initializers)
add_library(cpp_strict_header OBJECT strict_header.cpp)
target_compile_options(cpp_strict_header PRIVATE -O0 ${strict_warnings})
