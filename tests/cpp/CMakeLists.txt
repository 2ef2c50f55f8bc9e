# The guide's test is compiled here, where it shares the cost of parsing GoogleTest.
rds_add_gtest(cpp_test
  SOURCES address_test.cpp configuration_test.cpp notifications_test.cpp one_sided_test.cpp
          opening_test.cpp socket_test.cpp waiting_test.cpp
          ${PROJECT_SOURCE_DIR}/examples/store/store_test.cpp
  LIBRARIES rds::rds
  LABELS unit-threaded)
target_compile_definitions(cpp_test PRIVATE EXPECTED_VERSION="${PROJECT_VERSION}")
target_link_options(cpp_test PRIVATE LINKER:--wrap=getaddrinfo LINKER:--wrap=connect
                                     LINKER:--wrap=sigaction)

# Asio is slow to compile, and slower with a sanitizer.
if(NOT RDS_SANITIZE)
  rds_add_gtest(cpp_asio_test SOURCES asio_test.cpp LIBRARIES rds::rds LABELS unit)
  target_include_directories(cpp_asio_test SYSTEM PRIVATE ${RDS_BOOST_INCLUDE_DIR})
  if(TARGET rds-preload)
    add_test(NAME CppAsio.CloseDoesNotWaitUnderRdsRun
             COMMAND cpp_asio_test --gtest_filter=CppAsio.CloseLetsMessagesLingerInTheBackground)
    set_tests_properties(CppAsio.CloseDoesNotWaitUnderRdsRun PROPERTIES LABELS unit
                         TIMEOUT ${case_timeout} ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:rds-preload>)
  endif()
endif()

# Users compile <rds/rds.hpp> with their own warnings.
set(strict_warnings -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wmissing-field-initializers)
add_library(cpp_strict_header OBJECT strict_header.cpp)
target_compile_options(cpp_strict_header PRIVATE -O0 ${strict_warnings})
