# A user's project. It takes librds from FETCH_FROM, a git repository, or else from find_package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

if(FETCH_FROM)
  include(FetchContent)
  FetchContent_Declare(rds GIT_REPOSITORY ${FETCH_FROM} GIT_TAG main)
  FetchContent_MakeAvailable(rds)
else()
  find_package(rds 0.1 REQUIRED)
endif()

add_executable(shared_c consumer.c)
target_link_libraries(shared_c PRIVATE rds::rds)
add_executable(static_c consumer.c)
target_link_libraries(static_c PRIVATE rds::rds_static)
if(WITH_HELLO)
  add_subdirectory(hello)
endif()
