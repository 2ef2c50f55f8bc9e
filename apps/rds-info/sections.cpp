#include "apps/rds-info/sections.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <array>

#include "apps/common/info.hpp"
#include "apps/rds-info/counter_meanings.hpp"
#include "apps/rds-info/table.hpp"

namespace librds::tools::info {
namespace {

using Style = Column::Style;

// These take values, because a reference cannot bind to a field of a packed record.
Cell number(std::uint64_t value) { return value; }
Cell port(std::uint16_t network_order) { return number(ntohs(network_order)); }

std::string gid_text(const void* gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid, text.data(), text.size());
}

Table rdma_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"RDS IB Connections",
              "rdma_connections",
              {{"LocalAddr", "local", address_width},
               {"RemoteAddr", "remote", address_width},
               {"Tos", "tos", 4},
               {"SL", "service_level", 3},
               {"LocalDev", "local_gid", 32},
               {"RemoteDev", "remote_gid", 32}}};
  for (const char* name :
       {"send_wr", "recv_wr", "send_sge", "rdma_mr_max", "rdma_mr_size", "cache_allocs"}) {
    table.columns.push_back({name, name, 0, Style::kDetail});
  }
  for (const auto& link : snapshot.rdma) {
    table.rows.push_back(
        {address_text(link.src_addr), address_text(link.dst_addr), number(link.tos),
         number(link.sl), gid_text(link.src_gid), gid_text(link.dst_gid), number(link.max_send_wr),
         number(link.max_recv_wr), number(link.max_send_sge), number(link.rdma_mr_max),
         number(link.rdma_mr_size), number(link.cache_allocs)});
  }
  return table;
}

Table tcp_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"TCP Connections",
              "tcp_streams",
              {{"LocalAddr", "local", address_width},
               {"LPort", "local_port", 5},
               {"RemoteAddr", "remote", address_width},
               {"RPort", "remote_port", 5},
               {"HdrRemain", "header_remaining", 10},
               {"DataRemain", "data_remaining", 10},
               {"SentNxt", "sent_next", 10},
               {"ExpectUna", "expected_unacked", 10},
               {"SeenUna", "seen_unacked", 10}}};
  for (const auto& stream : snapshot.tcp) {
    table.rows.push_back({address_text(stream.local_addr), port(stream.local_port),
                          address_text(stream.peer_addr), port(stream.peer_port),
                          number(stream.hdr_rem), number(stream.data_rem),
                          number(stream.last_sent_nxt), number(stream.last_expected_una),
                          number(stream.last_seen_una)});
  }
  return table;
}

Table counter_table(const Snapshot& snapshot) {
  Table table{
      "Counters",
      "counters",
      {{"CounterName", "name", 25}, {"Value", "value", 16}, {"meaning", "", 0, Style::kDetail}}};
  for (const auto& counter : snapshot.counters) {
    const std::string name = printable(counter.name);
    table.rows.push_back({name, number(counter.value), std::string(counter_meaning(name))});
  }
  return table;
}

// An address that is not set reads 0.0.0.0 beside an IPv4 address.
std::string peer_text(in6_addr peer, in6_addr bound) {
  const bool as_ipv4 = IN6_IS_ADDR_UNSPECIFIED(&peer) && IN6_IS_ADDR_V4MAPPED(&bound);
  return as_ipv4 ? "0.0.0.0" : address_text(peer);
}

Table socket_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"RDS Sockets",
              "sockets",
              {{"BoundAddr", "bound", address_width},
               {"BPort", "bound_port", 5},
               {"ConnAddr", "connected", address_width},
               {"CPort", "connected_port", 5},
               {"SndBuf", "send_buffer", 10},
               {"RcvBuf", "receive_buffer", 10},
               {"Inode", "inode", 8}}};
  for (const auto& socket : snapshot.sockets) {
    table.rows.push_back({address_text(socket.bound_addr), port(socket.bound_port),
                          peer_text(socket.connected_addr, socket.bound_addr),
                          port(socket.connected_port), number(socket.sndbuf), number(socket.rcvbuf),
                          number(socket.inum)});
  }
  return table;
}

struct StateWords {
  std::string flags;
  std::string name;
};

StateWords state_words(bool is_up, bool is_connecting) {
  if (is_up) return {"--C-", "up"};
  return is_connecting ? StateWords{"-c--", "connecting"} : StateWords{"----", "down"};
}

std::string peer_kind(const rds_info_link& link) {
  switch (link.peer_kind) {
    case RDS_LINK_PEER_PLAIN: return "kernel";
    case RDS_LINK_PEER_LIBRDS: return "librds";
    default: return "";
  }
}

std::string version_text(std::uint16_t version) {
  return version == 0 ? "" : fmt::format("{}.{}", version >> 8, version & 0xff);
}

Table connection_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"RDS Connections",
              "connections",
              {{"LocalAddr", "local", address_width},
               {"RemoteAddr", "remote", address_width},
               {"Tos", "tos", 4},
               {"NextTX", "next_tx", 16, Style::kMinor},
               {"NextRX", "next_rx", 16, Style::kMinor},
               {"Flgs", "flags", 4},
               {"", "state", 0, Style::kJsonOnly},
               {"Transport", ""},
               {"", "transport", 0, Style::kJsonOnly},
               {"", "path", 0, Style::kJsonOnly},
               {"Peer", "peer", 6},
               {"Version", "version", 0, Style::kMinor},
               {"SL", "service_level", 0, Style::kMinor},
               {"Reconnects", "reconnects"},
               {"Unacked", "unacked_messages"},
               {"", "unacked_bytes", 0, Style::kJsonOnly},
               {"LastError", "", 0, Style::kLeft},
               {"", "last_error", 0, Style::kJsonOnly},
               {"", "error", 0, Style::kJsonOnly},
               {"Cipher", "cipher", 0, Style::kBelow},
               {"PeerIdentity", "peer_identity", 0, Style::kBelow}}};
  for (const auto& link : snapshot.connections) {
    const bool is_up = link.state == RDS_LINK_UP;
    const StateWords state = state_words(is_up, link.state == RDS_LINK_CONNECTING);
    const std::string last_error = printable(link.last_error);
    const std::string marked =
        is_up && !last_error.empty() ? "(recovered) " + last_error : last_error;
    const std::string path = link.path != 0 ? fmt::format("/{}", link.path) : "";
    table.rows.push_back({address_text(link.local, link.scope),
                          address_text(link.remote, link.scope),
                          number(link.tos),
                          number(link.next_tx),
                          number(link.next_rx),
                          state.flags,
                          state.name,
                          transport_name(link) + path,
                          transport_name(link),
                          number(link.path),
                          peer_kind(link),
                          version_text(link.version),
                          number(link.service_level),
                          number(link.reconnects),
                          number(link.unacked_messages),
                          number(link.unacked_bytes),
                          marked,
                          last_error,
                          is_up ? "" : last_error,
                          printable(link.cipher),
                          printable(link.peer_identity)});
  }
  return table;
}

// Oracle's rds-info has these columns in two tables for each connection.
Table path_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"RDS Paths",
              "paths",
              {{"LocalAddr", "local", address_width},
               {"RemoteAddr", "remote", address_width},
               {"Tos", "tos", 4},
               {"Trans", "transport", 7},
               {"P", "index", 0, Style::kMinor},
               {"Connected@", "connected_at"},
               {"Attempt@", "attempted_at", 0, Style::kMinor},
               {"Reset@", "lost_at"},
               {"Attempts", "attempts"},
               {"RDS", "flags"},
               {"", "state", 0, Style::kJsonOnly}}};
  for (const auto& [connection, path] : snapshot.paths) {
    const StateWords state = state_words((path.flags & RDS_INFO_CONNECTION_FLAG_CONNECTED) != 0,
                                         (path.flags & RDS_INFO_CONNECTION_FLAG_CONNECTING) != 0);
    table.rows.push_back({address_text(connection.local_addr), address_text(connection.peer_addr),
                          number(connection.tos), printable(connection.transport),
                          number(path.index), time_text(path.connect_time),
                          time_text(path.attempt_time), time_text(path.reset_time),
                          number(path.connect_attempts), state.flags, state.name});
  }
  return table;
}

Table queue_table(const std::string& title, const std::string& key,
                  const std::vector<rds6_info_message>& messages, std::size_t address_width) {
  Table table{title,
              key,
              {{"LocalAddr", "local", address_width},
               {"LPort", "local_port", 5},
               {"RemoteAddr", "remote", address_width},
               {"RPort", "remote_port", 5},
               {"Tos", "tos", 4},
               {"Seq", "sequence", 16},
               {"Bytes", "bytes", 10}}};
  for (const auto& message : messages) {
    table.rows.push_back({address_text(message.laddr), port(message.lport),
                          address_text(message.faddr), port(message.fport), number(message.tos),
                          number(message.seq), number(message.len)});
  }
  return table;
}

Table node_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"librds Hosts",
              "hosts",
              {{"Address", "address", address_width},
               {"Pid", "pid", 7},
               {"Program", "program", 15},
               {"Sockets", "sockets"},
               {"Connections", "connections"},
               {"Transports", "transports"},
               {"IO", "io", 8},
               {"IOReason", "io_reason", 0, Style::kLeft},
               {"CertificateExpiry", "certificate_expiry", 0, Style::kBelow}}};
  for (const auto& node : snapshot.nodes) {
    table.rows.push_back({address_text(node.address, node.scope), number(node.pid),
                          printable(node.program), number(node.sockets), number(node.connections),
                          printable(node.transports), printable(node.io), printable(node.io_reason),
                          time_text(node.certificate_expiry)});
  }
  return table;
}

Table port_table(const Snapshot& snapshot, std::size_t address_width) {
  Table table{"librds Ports",
              "ports",
              {{"Address", "address", address_width},
               {"Port", "port", 5},
               {"Bound", "bound"},
               {"Congested", "congested"},
               {"Unread", "unread_messages"},
               {"UnreadBytes", "unread_bytes"},
               {"Unacked", "unacked_messages"},
               {"UnackedBytes", "unacked_bytes"},
               {"Dropped", "dropped_messages"}}};
  for (const auto& record : snapshot.ports) {
    table.rows.push_back({address_text(record.address, record.scope), number(record.port),
                          record.is_bound != 0, record.is_congested != 0,
                          number(record.unread_messages), number(record.unread_bytes),
                          number(record.unacked_messages), number(record.unacked_bytes),
                          number(record.dropped_messages)});
  }
  return table;
}

std::vector<Table> tables_of(const Snapshot& snapshot, const Options& options) {
  const Selection& show = options.selection;
  const std::size_t width = options.all ? 37 : 15;
  std::vector<Table> tables;
  if (show.rdma) tables.push_back(rdma_table(snapshot, width));
  if (show.tcp) tables.push_back(tcp_table(snapshot, width));
  if (show.counters) tables.push_back(counter_table(snapshot));
  if (show.sockets) tables.push_back(socket_table(snapshot, width));
  if (show.connections) tables.push_back(connection_table(snapshot, width));
  if (show.paths) tables.push_back(path_table(snapshot, width));
  if (show.receive_queue) {
    tables.push_back(
        queue_table("Receive Message Queue", "receive_queue", snapshot.receive_queue, width));
  }
  if (show.send_queue) {
    tables.push_back(queue_table("Send Message Queue", "send_queue", snapshot.send_queue, width));
  }
  if (show.retransmit_queue) {
    tables.push_back(queue_table("Retransmit Message Queue", "retransmit_queue",
                                 snapshot.retransmit_queue, width));
  }
  if (show.nodes) tables.push_back(node_table(snapshot, width));
  if (show.ports) tables.push_back(port_table(snapshot, width));
  return tables;
}

}  // namespace

std::string as_text(const Snapshot& snapshot, const Options& options) {
  std::string text;
  for (const Table& table : tables_of(snapshot, options)) {
    text += table.to_text({.is_verbose = options.verbose, .is_brief = options.brief});
  }
  return text;
}

std::string as_json(const Snapshot& snapshot, const Options& options) {
  Json json;
  // Counters are looked up by name, so they make an object rather than a list.
  Options lists = options;
  lists.selection.counters = false;
  for (const Table& table : tables_of(snapshot, lists)) json.array(table.key, table.to_json());
  if (options.selection.counters) {
    Json counters;
    for (const auto& counter : snapshot.counters) {
      counters.integer(printable(counter.name), counter.value);
    }
    json.object("counters", counters);
  }
  return json.to_string() + "\n";
}

}  // namespace librds::tools::info
