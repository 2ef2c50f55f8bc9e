file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
target_sources(rds_objects PRIVATE ${sources})

add_library(rds SHARED)
add_library(rds_static STATIC)
add_library(rds::rds ALIAS rds)
add_library(rds::rds_static ALIAS rds_static)
foreach(library rds rds_static)
  target_link_libraries(${library} PRIVATE rds_objects)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME rds)
endforeach()
# The background thread and the exit handler outlive a dlclose.
target_link_options(rds PRIVATE LINKER:-z,nodelete)
