// Abstract names of Unix sockets. They belong to the network namespace, need no file system, and
// vanish with their socket.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace librds {

class UnixName {
 public:
  // Empty, for a system call to fill in.
  UnixName() = default;
  explicit UnixName(std::string_view text)
      : length(kStart + text.copy(&address_.sun_path[1], sizeof address_.sun_path - 1)) {}

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address_); }
  std::string text() const {
    if (address_.sun_family != AF_UNIX || length <= kStart || length > sizeof address_) return {};
    return {&address_.sun_path[1], length - kStart};
  }

 private:
  static constexpr socklen_t kStart = offsetof(sockaddr_un, sun_path) + 1;
  sockaddr_un address_{AF_UNIX, {}};

 public:
  socklen_t length = sizeof address_;
};

}  // namespace librds
