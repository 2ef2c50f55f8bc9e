// A non-blocking socket and the same port on the peer. Unexpected errors are thrown.
#pragma once

#include <rds/rds.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "tests/traffic/options.hpp"

namespace traffic {

[[noreturn]] void throw_last_error(const std::string& what);

class Channel {
 public:
  enum class Sent { kYes, kFull, kCongested };
  struct Arrival {
    std::span<const std::byte> data;
    bool is_pong;
  };

  Channel(const Options& options, std::uint16_t port, int receive_buffer);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { rds_close(fd_); }

  int fd() const { return fd_; }
  Sent send(std::span<const std::byte> message) const { return send_to(peer_, message); }
  Sent ping() const;
  std::optional<Arrival> receive(std::span<std::byte> buffer) const;

 private:
  Sent send_to(const rds_peer_address& to, std::span<const std::byte> message) const;
  void set_buffer(int forced_option, int option, int size) const;

  rds_peer_address peer_;
  int fd_;
};

}  // namespace traffic
