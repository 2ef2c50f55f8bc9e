#include "apps/rds-info/prometheus.hpp"

#include <fmt/core.h>

#include <cctype>
#include <map>

#include "apps/common/info.hpp"
#include "apps/rds-info/counter_meanings.hpp"

namespace librds::tools::info {
namespace {

// The value has been through `printable`, so it holds no line break.
std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char character : value) {
    if (character == '"' || character == '\\') text += '\\';
    text += character;
  }
  return text + '"';
}

// Collects samples by metric name. Samples with equal labels are added up, since a series may
// appear only once.
class Metrics {
 public:
  void add(const std::string& name, std::string_view help, const std::string& labels,
           std::uint64_t value) {
    Family& family = families_[name];
    family.help = help;
    family.samples[labels.empty() ? "" : "{" + labels + "}"] += value;
  }

  std::string to_text() const {
    std::string text;
    for (const auto& [name, family] : families_) {
      text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.help,
                          name.ends_with("_total") ? "counter" : "gauge");
      for (const auto& [labels, value] : family.samples) {
        text += fmt::format("{}{} {}\n", name, labels, value);
      }
    }
    return text;
  }

 private:
  struct Family {
    std::string help;
    std::map<std::string, std::uint64_t> samples;
  };
  std::map<std::string, Family> families_;
};

void add_counter(Metrics& metrics, const rds_info_counter& counter) {
  std::string name = printable(counter.name);
  const std::string_view meaning = counter_meaning(name);
  std::ranges::replace_if(
      name, [](unsigned char character) { return std::isalnum(character) == 0; }, '_');
  metrics.add("rds_" + name + "_total", meaning, "", counter.value);
}

void add_connection(Metrics& metrics, const rds_info_link& link) {
  std::string labels =
      fmt::format("{},{},{},{}", label("local", address_text(link.local, link.scope)),
                  label("remote", address_text(link.remote, link.scope)),
                  label("transport", transport_name(link)), label("tos", std::to_string(link.tos)));
  if (link.path != 0) labels += "," + label("path", std::to_string(link.path));
  metrics.add("rds_connection_up",
              "1 if the connection to the peer is up, and 0 while messages for it have to wait.",
              labels, link.state == RDS_LINK_UP ? 1 : 0);
  metrics.add("rds_connection_reconnects_total",
              "Times that the connection has come up again after it was down.", labels,
              link.reconnects);
  metrics.add("rds_connection_unacked_messages",
              "Messages for the peer, sent or still waiting, that it has not acknowledged.", labels,
              link.unacked_messages);
  metrics.add("rds_connection_unacked_bytes",
              "Payload bytes for the peer, sent or still waiting, that it has not acknowledged.",
              labels, link.unacked_bytes);
  if (link.cipher[0] == '\0') return;
  metrics.add("rds_connection_tls_info",
              "1 for each connection over TLS. The labels give its cipher and what the peer has "
              "proved to be.",
              fmt::format("{},{},{}", labels, label("cipher", printable(link.cipher)),
                          label("peer_identity", printable(link.peer_identity))),
              1);
}

void add_node(Metrics& metrics, const rds_info_node& node) {
  const std::string address = label("address", address_text(node.address, node.scope));
  metrics.add(
      "rds_host_info",
      "1 for each hosted address. The labels give the hosting program, the transports that it "
      "listens on, and its I/O backend.",
      fmt::format("{},{},{},{}", address, label("program", printable(node.program)),
                  label("transports", printable(node.transports)), label("io", printable(node.io))),
      1);
  metrics.add("rds_host_sockets",
              "Sockets of the address: those that are bound, and closed ones that still wait for "
              "acknowledgements.",
              address, node.sockets);
  metrics.add("rds_host_connections", "Connections between the address and peers, up or down.",
              address, node.connections);
  if (node.certificate_expiry <= 0) return;
  metrics.add("rds_host_certificate_expiry_timestamp_seconds",
              "When the TLS certificate of the address expires, in seconds since 1970. Peers "
              "refuse it from then on.",
              address, node.certificate_expiry);
}

void add_port(Metrics& metrics, const rds_info_port& port) {
  const std::string labels =
      fmt::format("{},{}", label("address", address_text(port.address, port.scope)),
                  label("port", std::to_string(port.port)));
  metrics.add("rds_port_bound",
              "1 if a socket is bound to the port. A port without one is listed only if it has "
              "dropped messages.",
              labels, port.is_bound);
  metrics.add("rds_port_congested",
              "1 while the port's receive buffer is so full that senders have to wait. Its "
              "program reads too slowly.",
              labels, port.is_congested);
  metrics.add("rds_port_unread_messages",
              "Messages that have arrived at the port, and that its program has not read.", labels,
              port.unread_messages);
  metrics.add("rds_port_unread_bytes",
              "Payload bytes that have arrived at the port, and that its program has not read.",
              labels, port.unread_bytes);
  metrics.add("rds_port_unacked_messages",
              "Messages from the port that their destinations have not acknowledged.", labels,
              port.unacked_messages);
  metrics.add("rds_port_unacked_bytes",
              "Payload bytes from the port that their destinations have not acknowledged. Sends "
              "wait when these fill the send buffer.",
              labels, port.unacked_bytes);
  metrics.add("rds_port_dropped_messages_total",
              "Messages for the port that were lost, because no socket was bound to it or its "
              "socket closed without reading them.",
              labels, port.dropped_messages);
}

void add_queue(Metrics& metrics, const char* queue,
               const std::vector<rds6_info_message>& messages) {
  constexpr std::string_view kQueues =
      "receive (not yet read), send (not yet sent) and retransmit (sent, and not yet acknowledged)";
  std::uint64_t bytes = 0;
  for (const auto& message : messages) bytes += message.len;
  metrics.add("rds_queue_messages", fmt::format("Messages in each kind of queue: {}.", kQueues),
              label("queue", queue), messages.size());
  metrics.add("rds_queue_bytes", fmt::format("Payload bytes in each kind of queue: {}.", kQueues),
              label("queue", queue), bytes);
}

void add_totals(Metrics& metrics, const Snapshot& snapshot, const Selection& show) {
  metrics.add("rds_hosts", "Hosted addresses that this user may see, and whose hosts answered.", "",
              snapshot.nodes.size());
  metrics.add("rds_silent_hosts",
              "Hosted addresses whose process did not answer, and may be stopped. All other "
              "metrics leave them out.",
              "", snapshot.silent_nodes.size());
  if (show.rdma) {
    metrics.add("rds_rdma_connections", "Connections that use the RDMA transport, up or down.", "",
                snapshot.rdma.size());
  }
  if (show.tcp) {
    metrics.add("rds_tcp_streams", "TCP streams that are open between hosted addresses and peers.",
                "", snapshot.tcp.size());
  }
  if (show.sockets) {
    metrics.add("rds_sockets", "Bound RDS sockets. With --all, also the unbound ones of hosts.", "",
                snapshot.sockets.size());
  }
  if (show.receive_queue) add_queue(metrics, "receive", snapshot.receive_queue);
  if (show.send_queue) add_queue(metrics, "send", snapshot.send_queue);
  if (show.retransmit_queue) add_queue(metrics, "retransmit", snapshot.retransmit_queue);
}

}  // namespace

std::string as_prometheus(const Snapshot& snapshot, const Selection& show) {
  Metrics metrics;
  add_totals(metrics, snapshot, show);
  for (const auto& counter : snapshot.counters) add_counter(metrics, counter);
  for (const auto& link : snapshot.connections) add_connection(metrics, link);
  for (const auto& port : snapshot.ports) add_port(metrics, port);
  if (show.nodes) {
    for (const auto& node : snapshot.nodes) add_node(metrics, node);
  }
  return metrics.to_text();
}

}  // namespace librds::tools::info
