if(NOT RDS_HAVE_TLS)
  target_sources(tcp_unit_test PRIVATE absent_test.cpp)
  return()
endif()

# They join the TCP tests' programs, whose fixtures they use.
target_sources(tcp_unit_test PRIVATE intruders_test.cpp limits_test.cpp links_test.cpp
                                     settings_test.cpp)
target_sources(tcp_system_test PRIVATE holders_system_test.cpp program_system_test.cpp)
if(RDS_BUILD_APPS)
  rds_add_shell_tests()
endif()

set(key_file ${CMAKE_CURRENT_BINARY_DIR}/cluster.key)
if(NOT EXISTS ${key_file})
  string(RANDOM LENGTH 64 ALPHABET 0123456789abcdef key)
  file(WRITE ${key_file} "${key}\n")
  file(CHMOD ${key_file} PERMISSIONS OWNER_READ OWNER_WRITE)
endif()

# again_over_tls(PROGRAM LABEL PATTERN...): runs those of its cases once more, with a shared key.
function(again_over_tls program label)
  list(JOIN ARGN : filter)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
                       TEST_PREFIX OverTls. TEST_FILTER ${filter}
                       PROPERTIES TIMEOUT ${case_timeout} LABELS ${label}
                                  ENVIRONMENT RDS_TLS_PSK_FILE=${key_file}
                                  ENVIRONMENT_MODIFICATION ${sanitizer_options})
endfunction()

# The long runs are left to the build without sanitizers. docs/security.md says how to run the rest.
if(NOT RDS_SANITIZE)
  set(long_unit_cases TcpPartitions.* TcpSeeds.* TcpDescriptors.* TcpCrowd.*/0)
  set(long_system_cases *.LosesNothing*/epoll *.ARestartedPeer*/epoll *.ServesMorePeers*/epoll
                        *.WaitsCalmly*/epoll *.RecoversFrom*/epoll *.NeverInterrupts*/uring)
  set(long_attach_cases Chaos.* TakeOver.* Daemonizing.* HostDeath.*)
endif()

again_over_tls(tcp_unit_test unit
               ${long_unit_cases} TcpPeers.* TcpPeerEvents.* TcpForgetting.* TcpNat.* TcpGateway.*
               TcpDescriptors.APeerThatCalls* TcpPaths.*)
again_over_tls(tcp_system_test system
               ${long_system_cases} *.AMessageSentJustBeforeExit*/epoll *.EitherAddress*
               *.WorksOverIpv6/epoll *.OneStreamSurvives*/epoll *.AFullSocket*/epoll
               *.AStalledPeer*/epoll *.ReadsAMap*/epoll *.ShortSends*/uring
               *.Paths*/epoll)
again_over_tls(attach_test system
               ${long_attach_cases} TakeOver.ThePeerSeesOnlyAReconnect TakeOver.ABlockedSender*)
