#include "rds/client/info.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <type_traits>

#include "rds/client/client.hpp"
#include "rds/client/survey.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"
#include "rds/host/host.hpp"

namespace librds {
namespace {

// Appends zeroed records. The IPv4 and IPv6 forms have the same field names, and one function fills
// both; an IPv4 form leaves out IPv6 nodes.
template <typename Record>
class Records {
 public:
  Records(Client& client, bool ipv4_only) : client_(client), ipv4_only_(ipv4_only) {}

  Client& client() const { return client_; }
  bool ipv4_only() const { return ipv4_only_; }
  std::vector<std::byte> take() { return std::move(bytes_); }

  void add(auto fill) {
    Record record;
    std::memset(&record, 0, sizeof record);
    fill(record);
    const Bytes added = std::as_bytes(std::span(&record, 1));
    bytes_.insert(bytes_.end(), added.begin(), added.end());
  }

  void for_each_node(auto visit) const {
    for (const auto& [address, node] : client_.lane().context().nodes()) {
      if (!ipv4_only_ || address.is_ipv4()) visit(*node);
    }
  }
  void for_each_connection(auto visit) const {
    for_each_node([&](const Node& node) {
      for (const auto& [key, connection] : node.connections()) visit(*connection);
    });
  }
  // The kernel's records have no field for a path, and it too shows only the first.
  void for_each_first_path(auto visit) const {
    for_each_connection([&](const Connection& connection) {
      if (connection.is_first_path()) visit(connection);
    });
  }
  void for_each_socket(auto visit) const {
    for_each_node([&](const Node& node) {
      for (const auto& [id, socket] : node.sockets()) {
        if (!socket->is_closed()) visit(*socket);
      }
    });
  }

 private:
  Client& client_;
  bool ipv4_only_;
  std::vector<std::byte> bytes_;
};

// Converts to the address field of either form.
struct AddressField {
  const Address& address;
  operator __be32() const { return address.ipv4().s_addr; }
  operator in6_addr() const { return address.ipv6(); }
};

template <typename Char, std::size_t kSize>
void put_text(Char (&field)[kSize], std::string_view text) {
  text.copy(reinterpret_cast<char*>(field), kSize - 1);
}

void add_counters(Records<rds_info_counter>& records) {
  records.client().lane().context().counters().for_each([&](const char* name, std::uint64_t value) {
    records.add([&](rds_info_counter& record) {
      put_text(record.name, name);
      record.value = value;
    });
  });
}

// Messages take their numbers when they are first sent, but are shown with them from the start.
std::uint64_t next_tx_shown(const Connection& connection) {
  return connection.next_tx() + std::ranges::count(connection.unsent(), 0U, &Message::sequence);
}

// The kernel's name for the connection's transport.
std::string_view transport_shown(const Connection& connection) {
  const TransportKind kind = connection.key().transport;
  if (kind == TransportKind::kRdma) return "infiniband";
  return kind == TransportKind::kTcp ? "tcp" : "loopback";
}

std::uint8_t flags_shown(const Connection& connection) {
  if (connection.shown_state() == Connection::State::kUp) return RDS_INFO_CONNECTION_FLAG_CONNECTED;
  return connection.state() == Connection::State::kDown ? 0 : RDS_INFO_CONNECTION_FLAG_CONNECTING;
}

template <typename Record>
void add_connections(Records<Record>& records) {
  records.for_each_first_path([&](const Connection& connection) {
    records.add([&](Record& record) {
      record.next_tx_seq = next_tx_shown(connection);
      record.next_rx_seq = connection.history().next_rx;
      record.laddr = AddressField{connection.node().address()};
      record.faddr = AddressField{connection.peer()};
      put_text(record.transport, transport_shown(connection));
      record.flags = flags_shown(connection);
      if constexpr (requires { record.tos; }) record.tos = connection.key().tos;
    });
  });
}

// Both of Oracle's options give this record, with IPv4 addresses mapped.
struct [[gnu::packed]] OnePathRecord {
  rds_info_connection_paths connection;
  rds_path_info path;
};

// The reason for a disconnect stays 0. It indexes a list of Oracle's, which lacks librds's reasons.
void add_paths(Records<OnePathRecord>& records) {
  const auto seconds = [](Duration time) {
    return std::chrono::floor<std::chrono::seconds>(time).count();
  };
  records.for_each_first_path([&](const Connection& connection) {
    const Connection::Milestones& milestones = connection.milestones();
    records.add([&](OnePathRecord& record) {
      record.connection.local_addr = connection.node().address().ipv6();
      record.connection.peer_addr = connection.peer().ipv6();
      put_text(record.connection.transport, transport_shown(connection));
      record.connection.tos = connection.key().tos;
      record.connection.npaths = 1;
      record.path.attempt_time = seconds(milestones.attempted);
      record.path.connect_time = seconds(milestones.connected);
      record.path.reset_time = seconds(milestones.lost);
      record.path.connect_attempts = milestones.attempts;
      record.path.flags = flags_shown(connection);
    });
  });
}

template <typename Record>
void add_message(Records<Record>& records, const Connection& connection, const Message& message,
                 std::uint64_t sequence, bool is_incoming) {
  records.add([&](Record& record) {
    record.seq = sequence;
    record.len = message.length;
    record.laddr = AddressField{connection.node().address()};
    record.faddr = AddressField{connection.peer()};
    record.lport = htons(is_incoming ? message.destination_port : message.source_port);
    record.fport = htons(is_incoming ? message.source_port : message.destination_port);
    record.tos = connection.key().tos;
  });
}

template <typename Record>
void add_unsent(Records<Record>& records) {
  records.for_each_connection([&](const Connection& connection) {
    std::uint64_t next = connection.next_tx();
    for (const Message& message : connection.unsent()) {
      add_message(records, connection, message, message.sequence != 0 ? message.sequence : next++,
                  false);
    }
  });
}

template <typename Record>
void add_unacked(Records<Record>& records) {
  records.for_each_connection([&](const Connection& connection) {
    for (const Message& message : connection.unacked()) {
      add_message(records, connection, message, message.sequence, false);
    }
  });
}

template <typename Record>
void add_unread(Records<Record>& records) {
  records.for_each_socket([&](Socket& socket) {
    for (const Message& message : socket.received()) {
      if (message.peer_event != PeerEvent::kNone) continue;
      add_message(records, *message.connection, message, message.sequence, true);
    }
  });
}

template <typename Record>
void add_sockets(Records<Record>& records) {
  const auto add = [&](const PortOptions& options, const Endpoint& local,
                       const Socket::Label& label) {
    records.add([&](Record& record) {
      record.sndbuf = options.send_limit;
      record.rcvbuf = options.receive_limit;
      record.bound_addr = AddressField{local.address};
      record.bound_port = htons(local.port);
      record.connected_addr = AddressField{label.connected.address};
      record.connected_port = htons(label.connected.port);
      record.inum = label.inode;
    });
  };
  records.for_each_socket(
      [&](const Socket& socket) { add(socket.options(), socket.local(), socket.label); });
  if (records.ipv4_only()) return;
  for (const auto& [inode, socket] : records.client().table().sockets()) {
    const SocketOptions& options = socket->options;
    if (!options.local) add(options.port, {}, {options.connected.value_or(Endpoint{}), inode});
  }
}

template <typename Record>
void add_streams(Records<Record>& records) {
  records.for_each_connection([&](const Connection& connection) {
    const LinkInfo link = connection.link().info();
    if (connection.key().transport != TransportKind::kTcp || link.local_port == 0) return;
    records.add([&](Record& record) {
      record.local_addr = AddressField{connection.node().address()};
      record.local_port = htons(link.local_port);
      record.peer_addr = AddressField{connection.peer()};
      record.peer_port = htons(link.remote_port);
      record.hdr_rem = link.header_bytes_due;
      record.data_rem = link.payload_bytes_due;
      record.last_sent_nxt = record.last_expected_una = link.bytes_written;
      record.last_seen_una = link.bytes_acknowledged;
    });
  });
}

template <typename Record>
void add_queue_pairs(Records<Record>& records) {
  records.for_each_first_path([&](const Connection& connection) {
    if (connection.key().transport != TransportKind::kRdma) return;
    const LinkInfo link = connection.link().info();
    records.add([&](Record& record) {
      record.src_addr = AddressField{connection.node().address()};
      record.dst_addr = AddressField{connection.peer()};
      record.tos = connection.key().tos;
      record.sl = link.service_level;
      if (connection.state() != Connection::State::kUp) return;
      std::ranges::copy(link.local_gid, record.src_gid);
      std::ranges::copy(link.remote_gid, record.dst_gid);
      record.max_send_wr = link.max_send_wr;
      record.max_recv_wr = link.max_recv_wr;
      record.max_send_sge = link.max_send_sge;
      record.rdma_mr_max = connection.context().settings().max_regions;
      record.rdma_mr_size = wire::kMaxSendPayload / 4096;
    });
  });
}

void add_nodes(Records<rds_info_node>& records) {
  const TcpParts& tcp = records.client().lane().tcp();
  records.for_each_node([&](const Node& node) {
    std::string transports;
    for (const TransportKind kind : {TransportKind::kRdma, TransportKind::kTcp}) {
      if (node.listener(kind) != nullptr)
        transports += concat(transports.empty() ? "" : ",", name_of(kind));
    }
    records.add([&](rds_info_node& record) {
      record.address = node.address().ipv6();
      record.scope = node.address().scope;
      record.pid = ::getpid();
      record.sockets = node.sockets().size();
      record.connections = node.connections().size();
      put_text(record.program, program_invocation_short_name);
      put_text(record.transports, transports.empty() ? "loop" : transports);
      put_text(record.io, tcp.io.empty() ? "epoll" : tcp.io);
      put_text(record.io_reason, tcp.io.empty() ? "RDS_TRANSPORT rules out tcp" : tcp.io_reason);
      if (node.listener(TransportKind::kTcp) != nullptr) {
        record.certificate_expiry =
            node.context().transport(TransportKind::kTcp)->certificate_expiry();
      }
    });
  });
}

// The empty `io` tells this record from that of a node whose host has answered.
std::vector<std::byte> describe_silent_node(Client& client, const Address& address) {
  Records<rds_info_node> records(client, false);
  records.add([&](rds_info_node& record) {
    record.address = address.ipv6();
    record.scope = address.scope;
    put_text(record.io_reason, "the hosting process does not answer");
  });
  return records.take();
}

void add_links(Records<rds_info_link>& records) {
  records.for_each_connection([&](const Connection& connection) {
    const LinkInfo link = connection.link().info();
    records.add([&](rds_info_link& record) {
      record.local = connection.node().address().ipv6();
      record.remote = connection.peer().ipv6();
      record.scope = connection.peer().scope;
      record.next_tx = next_tx_shown(connection);
      record.next_rx = connection.history().next_rx;
      record.reconnects = connection.reconnects();
      for (const MessageQueue* queue : {&connection.unsent(), &connection.unacked()}) {
        record.unacked_messages += queue->size();
        for (const Message& message : *queue) record.unacked_bytes += message.length;
      }
      record.version = link.version;
      record.transport = static_cast<std::uint8_t>(connection.key().transport);
      record.tos = connection.key().tos;
      record.path = connection.key().path;
      record.service_level = link.service_level;
      record.state = connection.shown_state() == Connection::State::kUp ? RDS_LINK_UP
                     : connection.state() == Connection::State::kDown   ? RDS_LINK_DOWN
                                                                        : RDS_LINK_CONNECTING;
      record.peer_kind = static_cast<std::uint8_t>(connection.history().kind);
      put_text(record.last_error, connection.last_error());
      put_text(record.cipher, link.cipher);
      put_text(record.peer_identity, link.peer_identity);
    });
  });
}

void describe_bound_port(Socket& socket, rds_info_port& record) {
  record.is_bound = 1;
  record.is_congested = socket.is_congested() ? 1 : 0;
  record.unacked_messages = socket.queued().messages;
  record.unacked_bytes = socket.queued().bytes;
  record.unread_messages = socket.unread_in_rings().messages;
  record.unread_bytes = socket.unread_in_rings().bytes;
  for (const Message& message : socket.received()) {
    if (message.peer_event != PeerEvent::kNone) continue;
    ++record.unread_messages;
    record.unread_bytes += message.length;
  }
}

void add_ports(Records<rds_info_port>& records) {
  records.for_each_node([&](const Node& node) {
    std::map<std::uint16_t, std::uint64_t> dropped_by_port = node.dropped_by_port();
    for (const auto& [id, socket] : node.sockets()) {
      if (!socket->is_closed()) dropped_by_port.try_emplace(socket->local().port, 0);
    }
    for (const auto& port_and_dropped : dropped_by_port) {
      records.add([&](rds_info_port& record) {
        record.address = node.address().ipv6();
        record.scope = node.address().scope;
        record.port = port_and_dropped.first;
        record.dropped_messages = port_and_dropped.second;
        if (Socket* socket = node.find_socket(record.port)) describe_bound_port(*socket, record);
      });
    }
  });
}

struct InfoOption {
  int number;
  std::size_t record_size;
  std::vector<std::byte> (*describe)(Client&);
};

template <typename Record, void (*kAdd)(Records<Record>&), bool kIpv4Only>
constexpr InfoOption option(int number) {
  return {number, sizeof(Record), [](Client& client) {
            Records<Record> records(client, kIpv4Only);
            kAdd(records);
            return records.take();
          }};
}

constexpr std::array kOptions{
    option<rds_info_counter, add_counters, false>(RDS_INFO_COUNTERS),
    option<rds_info_connection, add_connections, true>(RDS_INFO_CONNECTIONS),
    option<rds_info_message, add_unsent, true>(RDS_INFO_SEND_MESSAGES),
    option<rds_info_message, add_unacked, true>(RDS_INFO_RETRANS_MESSAGES),
    option<rds_info_message, add_unread, true>(RDS_INFO_RECV_MESSAGES),
    option<rds_info_socket, add_sockets, true>(RDS_INFO_SOCKETS),
    option<rds_info_tcp_socket, add_streams, true>(RDS_INFO_TCP_SOCKETS),
    option<rds_info_rdma_connection, add_queue_pairs, true>(RDS_INFO_IB_CONNECTIONS),
    option<rds6_info_connection, add_connections, false>(RDS6_INFO_CONNECTIONS),
    option<rds6_info_message, add_unsent, false>(RDS6_INFO_SEND_MESSAGES),
    option<rds6_info_message, add_unacked, false>(RDS6_INFO_RETRANS_MESSAGES),
    option<rds6_info_message, add_unread, false>(RDS6_INFO_RECV_MESSAGES),
    option<rds6_info_socket, add_sockets, false>(RDS6_INFO_SOCKETS),
    option<rds6_info_tcp_socket, add_streams, false>(RDS6_INFO_TCP_SOCKETS),
    option<rds6_info_rdma_connection, add_queue_pairs, false>(RDS6_INFO_IB_CONNECTIONS),
    option<OnePathRecord, add_paths, true>(RDS_INFO_CONN_PATHS),
    option<OnePathRecord, add_paths, false>(RDS6_INFO_CONN_PATHS),
    option<rds_info_node, add_nodes, false>(RDS_INFO_NODES),
    option<rds_info_link, add_links, false>(RDS_INFO_LINKS),
    option<rds_info_port, add_ports, false>(RDS_INFO_PORTS),
};

template <typename Record>
std::span<Record> records_in(std::vector<std::byte>& bytes) {
  return {reinterpret_cast<Record*>(bytes.data()), bytes.size() / sizeof(Record)};
}

// Adds another host's counters by name. It skips those that this release lacks, so that the number
// of counters never changes.
void add_counts(std::vector<std::byte>& more, std::vector<std::byte>& totals) {
  for (const rds_info_counter& counter : records_in<rds_info_counter>(more)) {
    for (rds_info_counter& total : records_in<rds_info_counter>(totals)) {
      if (std::ranges::equal(total.name, counter.name)) total.value += counter.value;
    }
  }
}

const InfoOption* find_option(int number) {
  const auto* found = std::ranges::find(kOptions, number, &InfoOption::number);
  return found == kOptions.end() ? nullptr : found;
}

}  // namespace

std::size_t info_record_size(int option) {
  const InfoOption* found = find_option(option);
  return found == nullptr ? 0 : found->record_size;
}

std::vector<std::byte> describe_process(Client& client, int option) {
  if (attach::Host* host = client.existing_host()) host->count_rings();
  const InfoOption* found = find_option(option);
  return found == nullptr ? std::vector<std::byte>() : found->describe(client);
}

std::vector<std::byte> collect_info(Client& client, int option) {
  std::vector<std::byte> all = describe_process(client, option);
  attach::OtherHosts others = attach::ask_other_hosts(client, option);
  if (option == RDS_INFO_NODES) {
    for (const attach::SilentNode& node : others.silent)
      others.answers.push_back({node.pid, describe_silent_node(client, node.address)});
  }
  for (attach::HostRecords& host : others.answers) {
    host.records.resize(host.records.size() - host.records.size() % info_record_size(option));
    if (option == RDS_INFO_COUNTERS) {
      add_counts(host.records, all);
      continue;
    }
    // A host knows only the process id that it has in its own PID namespace.
    if (option == RDS_INFO_NODES) {
      for (rds_info_node& node : records_in<rds_info_node>(host.records)) node.pid = host.pid;
    }
    all.insert(all.end(), host.records.begin(), host.records.end());
  }
  return all;
}

}  // namespace librds
