// One end of a system under test. Every system runs the same workloads through this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "apps/common/endpoint.hpp"

namespace librds::bench {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

// Every system may queue this much in each direction. TCP's own buffers are tuned by the kernel.
inline constexpr int kBufferBytes = 4 << 20;

struct Setup {
  bool is_server = false;
  tools::Endpoint local;
  tools::Endpoint peer;
  std::size_t size = 0;
  bool keeps_default_buffers = false;
  std::string server_greeting;  // For the client: what the server's `greeting` returned.
};

// The calls block, and throw tools::Failure.
class System {
 public:
  virtual ~System() = default;

  // A server is listening once it has been made. This is what a client needs to reach it.
  virtual std::string greeting() { return {}; }
  virtual void accept() {}

  virtual void send(Bytes message) = 0;
  // Returns the message's length.
  virtual std::size_t receive(MutableBytes into) = 0;

  // Messages of `size` bytes that lie side by side. Receiving returns how many came.
  virtual void send_batch(Bytes messages, std::size_t size);
  virtual std::size_t receive_batch(MutableBytes into, std::size_t size);
  // Has a dialogue with each of this many further addresses, which the server hosts.
  virtual void add_peers(unsigned count);
};

using Factory = std::function<std::unique_ptr<System>(const Setup&)>;

// Each system's file adds itself, so that a build has those whose libraries it found.
std::map<std::string, Factory>& systems();

template <typename Concrete>
bool add_system(const std::string& name, auto... arguments) {
  systems()[name] = [=](const Setup& setup) {
    return std::make_unique<Concrete>(setup, arguments...);
  };
  return true;
}

}  // namespace librds::bench
