// The few settings of the library that a tool has to know, or set, before its first socket.
#pragma once

namespace librds::tools {

bool uses_loop_transport();

// Whether the user, or a tool further up, has said if this process hosts or attaches.
bool has_host_mode();

// For this process and its children. It leaves RDS_HOST alone, which a program may use to find its
// database, and which a child may still set to overrule this.
void only_attach_by_default();

}  // namespace librds::tools
