// The records behind the selected sections, and the words for their codes.
#pragma once

#include <string>
#include <vector>

#include "apps/common/rds_socket.hpp"
#include "apps/rds-info/options.hpp"

namespace librds::tools::info {

// A librds connection has one path.
struct [[gnu::packed]] ConnectionWithPath {
  rds_info_connection_paths connection;
  rds_path_info path;
};

// It holds the IPv6 forms of the records, because they list IPv4 too. The lists are fetched one
// after another, so they may describe slightly different moments.
struct Snapshot {
  std::vector<rds6_info_rdma_connection> rdma;
  std::vector<rds6_info_tcp_socket> tcp;
  std::vector<rds_info_counter> counters;
  std::vector<rds6_info_socket> sockets;
  std::vector<rds_info_link> connections;
  std::vector<ConnectionWithPath> paths;
  std::vector<rds6_info_message> receive_queue;
  std::vector<rds6_info_message> send_queue;
  std::vector<rds6_info_message> retransmit_queue;
  std::vector<rds_info_port> ports;
  std::vector<rds_info_node> nodes;  // Filled even if its section is not selected
  // Nodes whose hosts did not answer. They are in no other list.
  std::vector<rds_info_node> silent_nodes;
};

Snapshot take_snapshot(const RdsSocket& socket, const Options& options);

std::string address_text(in6_addr address, std::uint32_t scope = 0);
// Such as "2030-01-31T12:00:00Z", from seconds since 1970. Empty for 0.
std::string time_text(std::int64_t seconds);
std::string transport_name(const rds_info_link& link);

}  // namespace librds::tools::info
