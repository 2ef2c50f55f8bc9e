target_sources(rds_objects PRIVATE settings_check.cpp)

# Only the headers are needed. The library is loaded when a program first asks for TLS.
if(RDS_WITH_TLS)
  find_package(OpenSSL 3.0 QUIET)
endif()
if(RDS_WITH_TLS AND OPENSSL_FOUND AND OPENSSL_VERSION VERSION_LESS 4)
  target_sources(rds_objects PRIVATE credentials.cpp files.cpp handshake_meter.cpp keyring.cpp
                                     openssl.cpp openssl_session.cpp reasons.cpp)
  target_include_directories(rds_objects SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
  target_link_libraries(rds_objects PUBLIC ${CMAKE_DL_LIBS})
  set(RDS_HAVE_TLS ON PARENT_SCOPE)
else()
  message(STATUS "Building without OpenSSL 3: the RDS_TLS_* settings will be refused")
  target_sources(rds_objects PRIVATE absent.cpp)
endif()
