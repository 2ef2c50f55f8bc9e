// The RDS_INFO_* and RDS6_INFO_* options.
#include <sys/stat.h>

#include <algorithm>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

constexpr socklen_t kSnapshotRoom = 1 << 16;

template <typename Record>
std::vector<Record> snapshot(const Socket& socket, int option,
                             const std::function<bool(const Record&)>& wanted) {
  std::vector<Record> records(kSnapshotRoom / sizeof(Record));
  socklen_t length = records.size() * sizeof(Record);
  must(outcome(rds_getsockopt(socket.fd, SOL_RDS, option, records.data(), &length)), "info");
  records.resize(length / sizeof(Record));
  std::erase_if(records, [&](const Record& record) { return !wanted(record); });
  return records;
}

template <typename Ip>
std::string endpoint_text(Ip ip, std::uint16_t port) {
  return role_of(ip) + ":" + text_of(ntohs(port));
}

const Group kInfoCalls("info", [] {
  const Socket socket;
  const Socket bound(net.near);
  std::vector<char> buffer(kSnapshotRoom);
  socklen_t length = 0;
  const auto read = [&](int option, void* into, socklen_t room) {
    length = room;
    return outcome(rds_getsockopt(socket.fd, SOL_RDS, option, into, &length));
  };
  for (int option = RDS_INFO_FIRST; option <= RDS_INFO_LAST; ++option) {
    see("record_size_" + std::to_string(option), read(option, buffer.data(), kSnapshotRoom));
  }
  see("probe", read(RDS_INFO_COUNTERS, nullptr, 0));
  const socklen_t needed = length;
  see_whether("probe_gives_whole_records", needed > 0 && needed % 40 == 0);
  see("one_byte_short", read(RDS_INFO_COUNTERS, buffer.data(), needed - 1));
  see_whether("short_gives_the_need", length == needed);
  see("exact_room", read(RDS_INFO_COUNTERS, buffer.data(), needed));
  must(read(RDS_INFO_COUNTERS, buffer.data(), kSnapshotRoom), "info");
  see_whether("length_is_bytes_used", length == needed);
  see("negative_length", read(RDS_INFO_COUNTERS, buffer.data(), -1));
  see("null_buffer", read(RDS_INFO_COUNTERS, nullptr, kSnapshotRoom));
  see("probe_without_records", read(RDS_INFO_RECV_MESSAGES, nullptr, 0));
  see("length_without_records", length);
});

template <typename Record>
std::string listed_sockets(const Socket& socket, int option) {
  struct stat status {};
  must(outcome(fstat(socket.fd, &status)), "fstat");
  std::string text;
  for (const Record& record : snapshot<Record>(socket, option, [&](const Record& candidate) {
         return candidate.inum == status.st_ino;
       })) {
    text += endpoint_text(record.bound_addr, record.bound_port) + " to " +
            endpoint_text(record.connected_addr, record.connected_port) +
            " send=" + text_of(record.sndbuf) + " receive=" + text_of(record.rcvbuf);
  }
  return text.empty() ? "not listed" : text;
}

const Group kInfoSockets("info_socket", [] {
  const auto both = [](const std::string& name, const Socket& socket) {
    see(name + "_in_ipv4_list", listed_sockets<rds_info_socket>(socket, RDS_INFO_SOCKETS));
    see(name + "_in_ipv6_list", listed_sockets<rds6_info_socket>(socket, RDS6_INFO_SOCKETS));
  };
  both("unbound", Socket());
  both("ipv6", Socket(net.near6, 4000));
  const Socket socket(net.near, 4000);
  both("ipv4", socket);
  must(socket.connect(net.far.with_port(4001)), "connect");
  must(socket.set(SOL_SOCKET, SO_SNDBUF, 10'000), "SO_SNDBUF");
  must(socket.set(SOL_SOCKET, SO_RCVBUF, 20'000), "SO_RCVBUF");
  both("connected", socket);
});

template <typename Record>
std::string listed_messages(const Socket& socket, int option) {
  const auto records = snapshot<Record>(
      socket, option, [](const Record& record) { return ntohs(record.lport) == 4020; });
  std::string text;
  for (const Record& record : records) {
    text += (text.empty() ? "" : ", ") + endpoint_text(record.laddr, record.lport) + " " +
            endpoint_text(record.faddr, record.fport) + " length=" + text_of(record.len) +
            " flags=" + text_of(record.flags) + " sequence=+" +
            text_of(record.seq - records[0].seq);
  }
  return text.empty() ? "none" : text;
}

const Group kInfoMessages("info_message", [] {
  const Socket socket(net.near, 4020);
  const auto both = [&](const std::string& name, int ipv4_option, int ipv6_option) {
    see(name + "_in_ipv4_list", listed_messages<rds_info_message>(socket, ipv4_option));
    see(name + "_in_ipv6_list", listed_messages<rds6_info_message>(socket, ipv6_option));
  };
  const Socket peer(net.far, 4021);
  for (const char* data : {"one", ""}) must(peer.send(socket.name(), data), "send");
  peer.flush(net.near);
  both("unread", RDS_INFO_RECV_MESSAGES, RDS6_INFO_RECV_MESSAGES);
  drain(socket);
  see("after_reading", listed_messages<rds_info_message>(socket, RDS_INFO_RECV_MESSAGES));

  const Socket socket6(net.near6, 4020);
  must(socket6.send(socket6.name(), "six"), "send");
  must(socket6.await({.flags = MSG_PEEK}).result, "peek");
  both("unread_ipv6", RDS_INFO_RECV_MESSAGES, RDS6_INFO_RECV_MESSAGES);
  if (running("loop")) return;

  for (const char* data : {"first", "second"}) must(socket.send(net.absent, data), "send");
  both("unsent", RDS_INFO_SEND_MESSAGES, RDS6_INFO_SEND_MESSAGES);
  see("unsent_is_not_begun", listed_messages<rds_info_message>(socket, RDS_INFO_RETRANS_MESSAGES));
  must(socket.cancel(net.absent), "cancel");
  see("after_cancel", listed_messages<rds_info_message>(socket, RDS_INFO_SEND_MESSAGES));
});

template <typename Record>
std::string listed_connection(const Socket& socket, int option, const char* local,
                              const char* remote) {
  std::string text;
  for (const Record& record : snapshot<Record>(socket, option, [&](const Record& candidate) {
         return role_of(candidate.laddr) == local && role_of(candidate.faddr) == remote;
       })) {
    const std::string transport = reinterpret_cast<const char*>(record.transport);
    const bool is_connected = (record.flags & RDS_INFO_CONNECTION_FLAG_CONNECTED) != 0;
    // Once RDMA has failed for a second, librds tries TCP beside it, and lists that attempt too.
    if (running("librds") && running("rdma") && transport == "tcp" && !is_connected) continue;
    text += transport + (is_connected ? " connected" : " not connected");
  }
  return text.empty() ? "not listed" : text;
}

const Group kInfoConnections("info_connection", [] {
  const Socket socket(net.near);
  const auto ipv4 = [&](const char* local, const char* remote) {
    return listed_connection<rds_info_connection>(socket, RDS_INFO_CONNECTIONS, local, remote);
  };
  const auto ipv6 = [&](const char* local, const char* remote) {
    return listed_connection<rds6_info_connection>(socket, RDS6_INFO_CONNECTIONS, local, remote);
  };
  const char* far6 = running("loop") ? "near6" : "far6";
  see("ipv4_in_ipv4_list", ipv4("near", "far"));
  see("ipv4_in_ipv6_list", ipv6("near", "far"));
  see("ipv6_in_ipv6_list", ipv6("near6", far6));
  if (running("loop")) return;
  if (running("tcp")) see("own_address", ipv4("near", "near"));
  must(socket.send(net.absent, "x"), "send");
  see("absent_host", ipv4("near", "absent"));

  const auto streams =
      snapshot<rds_info_tcp_socket>(socket, RDS_INFO_TCP_SOCKETS, [](const auto& record) {
        return role_of(record.local_addr) == "near" && role_of(record.peer_addr) == "far";
      });
  const auto streams6 =
      snapshot<rds6_info_tcp_socket>(socket, RDS6_INFO_TCP_SOCKETS, [](const auto& record) {
        return role_of(record.local_addr) == "near6" && role_of(record.peer_addr) == "far6";
      });
  see("tcp_stream_peer_port",
      streams.empty() ? "not listed" : text_of(ntohs(streams[0].peer_port)));
  see_whether("tcp_stream_ipv6_is_listed", !streams6.empty());
  const auto pairs =
      snapshot<rds_info_rdma_connection>(socket, RDS_INFO_IB_CONNECTIONS, [](const auto& record) {
        return role_of(record.src_addr) == "near" && role_of(record.dst_addr) == "far";
      });
  const auto pairs6 =
      snapshot<rds6_info_rdma_connection>(socket, RDS6_INFO_IB_CONNECTIONS, [](const auto& record) {
        return role_of(record.src_addr) == "near6" && role_of(record.dst_addr) == "far6";
      });
  see("rdma_connection",
      pairs.empty()
          ? "not listed"
          : "tos=" + text_of(pairs[0].tos) + " sl=" + text_of(pairs[0].sl) +
                (pairs[0].max_send_wr > 0 && pairs[0].max_recv_wr > 0 ? " with rings" : ""));
  see_whether("rdma_connection_ipv6_is_listed", !pairs6.empty());
});

// Other traffic of the host also counts, so these are lower bounds.
const Group kInfoCounters("info_counter", [] {
  const Socket sender(net.near);
  const Socket receiver(net.near, 4000);
  const auto value_of = [&](const char* name) {
    const auto found =
        snapshot<rds_info_counter>(sender, RDS_INFO_COUNTERS, [&](const auto& counter) {
          return std::strcmp(reinterpret_cast<const char*>(counter.name), name) == 0;
        });
    return static_cast<std::uint64_t>(found.at(0).value);
  };
  const auto counts = [&](const char* name, std::uint64_t least,
                          const std::function<void()>& action) {
    const std::uint64_t before = value_of(name);
    action();
    see_whether(name, eventually([&] { return value_of(name) >= before + least; }));
  };
  const auto exchange = [&] {
    must(sender.send(net.near, filler(1000)), "send");
    must(receiver.await().result, "receive");
  };
  const auto ping = [&] {
    must(sender.send(net.near.with_port(0), ""), "ping");
    must(sender.await().result, "pong");
  };
  for (const char* name : {"send_queued", "recv_queued", "recv_delivered"})
    counts(name, 1, exchange);
  for (const char* name : {"copy_from_user", "copy_to_user", "recv_bytes_added_to_sock",
                           "recv_bytes_freed_fromsock"}) {
    counts(name, 1000, exchange);
  }
  counts("recv_ping", 1, ping);
  counts("send_pong", 1, ping);
  counts("recv_drop_no_sock", 1, [&] { sender.send(net.near.with_port(4009), ""); });
  const auto all =
      snapshot<rds_info_counter>(sender, RDS_INFO_COUNTERS, [](const auto&) { return true; });
  see("first", reinterpret_cast<const char*>(all.at(0).name));
  if (running("loop")) return;
  counts("cong_send_error", 1, [&] { congest(sender, receiver); });
  counts("send_queue_full", 1, [&] { fill_send_buffer(sender); });
});

}  // namespace
}  // namespace conformance
