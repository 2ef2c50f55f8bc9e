# rds_unity_groups(TARGET): compiles the target's sources in three units: attachment, RDMA's set-up
# and the rest. A message's path crosses all of the rest, and is only inlined if that is compiled
# together. So within a unit, the names in anonymous namespaces have to differ.
function(rds_unity_groups target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    # Where a unit sees only one kind of port, the compiler inlines that kind's virtual calls.
    if(source MATCHES "/client/(hosted_binding|socket_table).cpp$")
      set(group main)
    elseif(source MATCHES "/rdma/(adapter|buffers|conduit|framing|queue_group|send_queue|transport).cpp$")
      set(group main)
    elseif(group MATCHES "^(mailbox|host|client)$" OR source MATCHES "/api/(adoption|inheritance|shortcut_calls).cpp$")
      set(group attach)
    elseif(NOT group MATCHES "^(attach|rdma)$")
      set(group main)
    endif()
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
