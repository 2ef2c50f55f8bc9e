#include "apps/common/rds_socket.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

#include "apps/common/failure.hpp"

namespace librds::tools {

// This cannot be in failure.cpp, because rds-run links that file without the library.
void fail_rds_call(std::string_view action) {
  const std::string_view cause = rds_last_error();
  // This looks at the words and not at errno, because librds's own limits give EMFILE too.
  const bool lacks_descriptors = cause.ends_with(std::generic_category().message(EMFILE));
  throw Failure(
      fmt::format("{}: {}{}", action, cause, lacks_descriptors ? "; raise `ulimit -n`" : ""));
}

RdsSocket::RdsSocket() : fd_(rds_socket(AF_RDS, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (fd_ < 0) fail_rds_call("cannot open an RDS socket");
}

RdsSocket::RdsSocket(const Endpoint& local, std::uint8_t tos, int transport) : RdsSocket() {
  const std::string name = local.port() == 0 ? local.host() : local.to_string();
  if ((transport != RDS_TRANS_NONE && !set_option(SOL_RDS, SO_RDS_TRANSPORT, transport)) ||
      rds_bind(fd_, local.data(), local.size()) != 0) {
    fail_rds_call("cannot bind " + name + (transport == RDS_TRANS_IB ? " for RDMA" : ""));
  }
  if (tos != 0 && rds_ioctl(fd_, SIOCRDSSETTOS, &tos) != 0) {
    fail_rds_call(fmt::format("cannot set type of service {} on {}", tos, name));
  }
}

RdsSocket::~RdsSocket() {
  if (fd_ >= 0) rds_close(fd_);
}

void RdsSocket::cancel_sent_to(const Endpoint& destination) const {
  if (rds_setsockopt(fd_, SOL_RDS, RDS_CANCEL_SENT_TO, destination.data(), destination.size()) !=
      0) {
    fail_rds_call("cannot cancel what was sent to " + destination.to_string());
  }
}

void RdsSocket::never_linger() const {
  if (!set_option(SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0})) {
    fail_rds_call("cannot set SO_LINGER");
  }
}

}  // namespace librds::tools
