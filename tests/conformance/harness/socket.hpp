// A thin cover over the C API. Calls return their result, or minus the errno.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/conformance/harness/address.hpp"
#include "tests/conformance/harness/observe.hpp"

namespace conformance {

// Control messages to send.
struct Control {
  template <typename Data>
  Control& add(int type, const Data& data, std::size_t size = sizeof(Data), int level = SOL_RDS) {
    return add_bytes(level, type, &data, size);
  }
  Control& add_bytes(int level, int type, const void* data, std::size_t size);

  std::string bytes;
};

struct Received {
  struct Item {
    int level;
    int type;
    std::string data;
  };

  // The data of each control message of a type.
  template <typename Data>
  std::vector<Data> all(int type, int level = SOL_RDS) const {
    std::vector<Data> found;
    for (const Item& item : control) {
      if (item.level != level || item.type != type || item.data.size() < sizeof(Data)) continue;
      std::memcpy(&found.emplace_back(), item.data.data(), sizeof(Data));
    }
    return found;
  }
  // Such as `3 "abc" TRUNC rds:2/8`, whose last word is a control message's level, type and size.
  std::string describe() const;

  long result = 0;
  std::string data;
  int flags = 0;
  Address from;
  std::vector<Item> control;
};

struct Room {
  std::size_t data = 2048;
  std::size_t control = 256;
  int flags = 0;
};

class Socket {
 public:
  Socket() : Socket(0) {}
  explicit Socket(int type_flags);
  // Bound to the address, at a spare port unless one is given.
  explicit Socket(const Address& address, std::uint16_t port = 0);
  Socket(Socket&& other) noexcept : fd(std::exchange(other.fd, -1)) {}
  // Cancels what is unacknowledged, as the kernel's close does.
  ~Socket();
  long close();

  long bind(const Address& address) const;
  long connect(const Address& address) const;
  Address name() const;
  std::string peer_name() const;

  template <typename Value>
  long set(int level, int option, const Value& value, socklen_t size = sizeof(Value)) const {
    return outcome(rds_setsockopt(fd, level, option, &value, size));
  }
  // The value of an int option, or the error.
  std::string get(int level, int option) const;
  long ioctl(unsigned long request, void* argument) const;
  long cancel(const Address& to) const;

  // An address of length 0 is none.
  long send(const Address& to, std::string_view data, int flags = MSG_DONTWAIT,
            const Control& control = {}) const;
  // One call of recvmsg.
  Received receive(Room room = {.flags = MSG_DONTWAIT}) const;
  // Repeats a non-blocking recvmsg while it gives EAGAIN.
  Received await(Room room = {}) const;
  // Returns once what this socket sent to a host has arrived there.
  void flush(const Address& host) const;

  // All that poll reports now, such as "IN OUT".
  std::string events(short wanted = POLLIN | POLLOUT) const;

  int fd = -1;
};

// With the monitor on, the kernel does not raise POLLIN for other sockets' congestion maps.
Socket quiet_socket(const Address& address, std::uint16_t port = 0);

inline std::string filler(std::size_t size) { return std::string(size, 'x'); }
std::string events_text(int events);

// Sends until refused. Returns the refusal, or 0 if there is none.
long fill_send_buffer(const Socket& sender);
long congest(const Socket& sender, const Socket& receiver);
void drain(const Socket& receiver);

}  // namespace conformance
