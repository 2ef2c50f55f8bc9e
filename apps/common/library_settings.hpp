// What a tool has to know of the library's settings before it opens its first socket.
#pragma once

namespace librds::tools {

bool uses_loop_transport();

}  // namespace librds::tools
