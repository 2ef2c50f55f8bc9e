# The library's layers. A layer is a folder, and may use only the layers that are named after it
# here and those below them.
#
# With RDS_SEPARATE_LAYERS each layer is a target that sees no other headers, so a cycle does not
# compile. With RDS_SEPARATE_SOURCES too, neither does a missing include. The usual build joins the
# layers instead, because a message's path crosses most of them and is faster when it is inlined.
set(rds_layers
  "rds/base"
  "rds/wire rds/base"
  "rds/core rds/wire"
  "rds/io rds/base"
  "transport rds/core rds/io"
  "rds/mailbox rds/core rds/io"
  "rds/lane transport"
  "rds/attach rds/core rds/io"
  "rds/host rds/lane rds/mailbox rds/attach"
  "rds/client rds/host")

option(RDS_SEPARATE_SOURCES "With RDS_SEPARATE_LAYERS, compile each source by itself too" OFF)

# Parsing these is most of the cost of a source that is compiled by itself.
function(rds_precompile_system_headers target)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(rds_system_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
  target_include_directories(rds_system_headers SYSTEM PRIVATE ${RDS_BOOST_INCLUDE_DIR})
  target_link_libraries(rds_system_headers PRIVATE Threads::Threads)
  target_precompile_headers(rds_system_headers PRIVATE
    <algorithm> <array> <atomic> <chrono> <functional> <map> <memory> <mutex> <optional> <random>
    <set> <span> <string> <thread> <unordered_map> <vector> <boost/circular_buffer.hpp>
    <boost/container/small_vector.hpp> <boost/intrusive/list.hpp> <boost/intrusive/set.hpp>
    <boost/smart_ptr/intrusive_ptr.hpp>)
  target_precompile_headers(${target} REUSE_FROM rds_system_headers)
endfunction()

# rds_separate_layers(TARGET): leaves the target only rds/api, the top layer, and links it with the
# others.
function(rds_separate_layers target)
  get_target_property(remaining ${target} SOURCES)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  get_target_property(includes ${target} INCLUDE_DIRECTORIES)
  list(REMOVE_ITEM includes ${PROJECT_SOURCE_DIR})
  set(is_unity ON)
  if(RDS_SEPARATE_SOURCES)
    set(is_unity OFF)
    rds_precompile_system_headers(${target})
  endif()
  file(GLOB public_headers ${PROJECT_SOURCE_DIR}/rds/*.h)
  foreach(line ${rds_layers})
    separate_arguments(line)
    list(POP_FRONT line folder)
    string(REPLACE / _ name layer_${folder})
    set(sources ${remaining})
    list(FILTER sources INCLUDE REGEX "/${folder}/([a-z]+/)?[a-z_]+\\.cpp$")
    list(REMOVE_ITEM remaining ${sources})

    set(view ${PROJECT_BINARY_DIR}/layers/${name})
    file(MAKE_DIRECTORY ${view}/rds)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
    if(NOT line)
      foreach(header ${public_headers})
        cmake_path(GET header FILENAME file)
        file(CREATE_LINK ${header} ${view}/rds/${file} SYMBOLIC)
      endforeach()
    endif()

    add_library(${name} OBJECT ${sources})
    set_target_properties(${name} PROPERTIES UNITY_BUILD ${is_unity} INCLUDE_DIRECTORIES "")
    target_include_directories(${name} PUBLIC ${view} PRIVATE ${includes})
    target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    if(RDS_SEPARATE_SOURCES)
      target_precompile_headers(${name} REUSE_FROM rds_system_headers)
    endif()
    list(TRANSFORM line REPLACE / _)
    list(TRANSFORM line PREPEND layer_)
    target_link_libraries(${name} PUBLIC ${line} PRIVATE ${libraries})
    target_sources(${target} INTERFACE $<TARGET_OBJECTS:${name}>)
  endforeach()
  set_target_properties(${target} PROPERTIES SOURCES "${remaining}" UNITY_BUILD ${is_unity})
endfunction()
