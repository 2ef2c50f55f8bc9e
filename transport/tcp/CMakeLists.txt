target_sources(rds_objects PRIVATE backlog.cpp batch.cpp batcher.cpp burst.cpp descriptor_room.cpp
                                   dialer.cpp frame_parser.cpp handshake.cpp link.cpp listener.cpp
                                   parts.cpp record_layer.cpp security.cpp socket_budget.cpp stream.cpp
                                   system_network.cpp tls_handshake.cpp transport.cpp)

if(RDS_WITH_URING AND PKG_CONFIG_FOUND)
  pkg_check_modules(RDS_URING IMPORTED_TARGET GLOBAL liburing>=2.0)
endif()
if(RDS_WITH_URING AND RDS_URING_FOUND)
  target_sources(rds_objects PRIVATE uring.cpp)
  target_link_libraries(rds_objects PUBLIC PkgConfig::RDS_URING)
else()
  message(STATUS "Building without liburing: TCP will use epoll")
  target_sources(rds_objects PRIVATE uring_absent.cpp)
endif()
