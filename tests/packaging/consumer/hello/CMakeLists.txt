# A folder of its own, so that the rest of the project knows only C.
enable_language(CXX)
add_executable(hello ../../../../examples/hello.cpp)
target_link_libraries(hello PRIVATE rds::rds)
