// Ownership of an RDS socket, and the set-up calls whose failure ends a tool.
#pragma once

#include <rds/rds.h>

#include <cstdint>
#include <utility>

#include "apps/common/endpoint.hpp"

namespace librds::tools {

// The socket is non-blocking.
class RdsSocket {
 public:
  RdsSocket();
  // `transport` is a value for SO_RDS_TRANSPORT. By default the address decides.
  RdsSocket(const Endpoint& local, std::uint8_t tos, int transport = RDS_TRANS_NONE);
  RdsSocket(RdsSocket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  RdsSocket& operator=(RdsSocket other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~RdsSocket();

  int fd() const { return fd_; }

  // Returns false, with errno set, on failure.
  bool set_option(int level, int name, const auto& value) const {
    return rds_setsockopt(fd_, level, name, &value, sizeof value) == 0;
  }
  // Forgets what is queued for one address and port.
  void cancel_sent_to(const Endpoint& destination) const;
  // Closing will not wait for acks.
  void never_linger() const;

 private:
  int fd_;
};

}  // namespace librds::tools
