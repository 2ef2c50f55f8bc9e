#include "tests/traffic/info.hpp"

#include <arpa/inet.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <vector>

#include "tests/traffic/channel.hpp"

namespace traffic {
namespace {

template <typename Record>
std::vector<Record> read_records(int fd, int option) {
  std::vector<std::byte> bytes(1 << 16);
  socklen_t length = bytes.size();
  const int step = rds_getsockopt(fd, SOL_RDS, option, bytes.data(), &length);
  if (step < 0 && errno != ENOPROTOOPT) throw_last_error("info");
  std::vector<Record> records(step > 0 ? length / step : 0);
  for (std::size_t i = 0; i < records.size(); ++i) {
    std::memcpy(&records[i], &bytes[i * step], sizeof(Record));
  }
  return records;
}

std::string text_of(const in6_addr& address) {
  char text[INET6_ADDRSTRLEN];
  return IN6_IS_ADDR_V4MAPPED(&address)
             ? inet_ntop(AF_INET, &address.s6_addr[12], text, sizeof text)
             : inet_ntop(AF_INET6, &address, text, sizeof text);
}

}  // namespace

void print_info(int fd) {
  for (const auto& counter : read_records<rds_info_counter>(fd, RDS_INFO_COUNTERS)) {
    if (counter.value == 0) continue;
    std::printf("counter %.32s=%llu\n", reinterpret_cast<const char*>(counter.name), counter.value);
  }
  constexpr const char* kTransports[] = {"rdma", "?", "tcp", "loop"};
  constexpr const char* kStates[] = {"down", "connecting", "up"};
  constexpr const char* kPeers[] = {"unknown", "plain", "librds"};
  for (const auto& link : read_records<rds_info_link>(fd, RDS_INFO_LINKS)) {
    std::printf("link %s %s transport=%s state=%s peer=%s version=%d.%d tos=%d sl=%d",
                text_of(link.local).c_str(), text_of(link.remote).c_str(),
                kTransports[link.transport], kStates[link.state], kPeers[link.peer_kind],
                link.version >> 8, link.version & 0xff, link.tos, link.service_level);
    if (link.path != 0) std::printf(" path=%d", link.path);
    std::printf(" reconnects=%" PRIu64 " unacked=%" PRIu64 " last_error=\"%s\"\n", link.reconnects,
                link.unacked_messages, link.last_error);
  }
}

}  // namespace traffic
