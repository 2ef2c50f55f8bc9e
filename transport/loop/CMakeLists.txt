target_sources(rds_objects PRIVATE loop_transport.cpp)
