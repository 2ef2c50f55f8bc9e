#include "apps/common/info.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "apps/common/failure.hpp"

namespace librds::tools {

InfoBytes read_info_bytes(const RdsSocket& socket, int option) {
  InfoBytes info;
  for (;;) {
    auto size = static_cast<socklen_t>(info.bytes.size());
    const int record_size = rds_getsockopt(socket.fd(), SOL_RDS, option, info.bytes.data(), &size);
    if (record_size >= 0) {
      info.bytes.resize(size);
      info.record_size = record_size;
      return info;
    }
    if (errno == ENOPROTOOPT) return {};
    if (errno != ENOSPC) fail_rds_call(fmt::format("cannot read information option {}", option));
    // The buffer gets room to spare, since a busy queue grows between the two calls.
    info.bytes.resize(std::max<std::size_t>(size, info.bytes.size()) * 3 / 2 + 4096);
  }
}

std::string printable(const void* field, std::size_t size) {
  const auto* characters = static_cast<const char*>(field);
  std::string text(characters, strnlen(characters, size));
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text;
}

std::string connection_trouble(const RdsSocket& socket, const Endpoint& local,
                               const Endpoint& remote) {
  std::uint8_t tos = 0;
  if (rds_ioctl(socket.fd(), SIOCRDSGETTOS, &tos) != 0) return "";
  for (const auto& link : read_info<rds_info_link>(socket, RDS_INFO_LINKS)) {
    if (link.state == RDS_LINK_UP || link.tos != tos) continue;
    if (!local.same_host(Endpoint(link.local)) || !remote.same_host(Endpoint(link.remote))) {
      continue;
    }
    const std::string error = printable(link.last_error);
    return error.empty() ? "the connection is not up, and no attempt has failed yet" : error;
  }
  return "";
}

}  // namespace librds::tools
