#include "apps/rds-info/snapshot.hpp"

#include <sys/stat.h>

#include <array>
#include <ctime>

#include "apps/common/info.hpp"

namespace librds::tools::info {

Snapshot take_snapshot(const RdsSocket& socket, const Options& options) {
  const auto read = [&]<typename Record>(bool wanted, int option, std::vector<Record>& records) {
    if (wanted) records = read_info<Record>(socket, option);
  };
  const Selection& show = options.selection;
  Snapshot snapshot;
  read(show.rdma, RDS6_INFO_IB_CONNECTIONS, snapshot.rdma);
  read(show.tcp, RDS6_INFO_TCP_SOCKETS, snapshot.tcp);
  read(show.counters, RDS_INFO_COUNTERS, snapshot.counters);
  read(show.sockets, RDS6_INFO_SOCKETS, snapshot.sockets);
  read(show.connections, RDS_INFO_LINKS, snapshot.connections);
  read(show.paths, RDS6_INFO_CONN_PATHS, snapshot.paths);
  read(show.receive_queue, RDS6_INFO_RECV_MESSAGES, snapshot.receive_queue);
  read(show.send_queue, RDS6_INFO_SEND_MESSAGES, snapshot.send_queue);
  read(show.retransmit_queue, RDS6_INFO_RETRANS_MESSAGES, snapshot.retransmit_queue);
  read(show.ports, RDS_INFO_PORTS, snapshot.ports);
  for (const auto& node : read_info<rds_info_node>(socket, RDS_INFO_NODES)) {
    (node.io[0] == '\0' ? snapshot.silent_nodes : snapshot.nodes).push_back(node);
  }
  if (struct stat own{}; fstat(socket.fd(), &own) == 0) {
    std::erase_if(snapshot.sockets, [&](const auto& record) { return record.inum == own.st_ino; });
  }
  if (!options.all) {
    std::erase_if(snapshot.sockets, [](const auto& record) { return record.bound_port == 0; });
  }
  return snapshot;
}

std::string address_text(in6_addr address, std::uint32_t scope) {
  return Endpoint(address, 0, scope).host();
}

std::string time_text(std::int64_t seconds) {
  const std::time_t time = seconds;
  std::tm parts{};
  if (seconds == 0 || ::gmtime_r(&time, &parts) == nullptr) return "";
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

std::string transport_name(const rds_info_link& link) {
  switch (link.transport) {
    case RDS_TRANS_IB: return "rdma";
    case RDS_TRANS_TCP: return "tcp";
    case RDS_TRANS_LOOP: return "loop";
    default: return "unknown";
  }
}

}  // namespace librds::tools::info
