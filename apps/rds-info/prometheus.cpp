#include "apps/rds-info/prometheus.hpp"

#include <fmt/core.h>

#include <cctype>
#include <map>

#include "apps/common/info.hpp"

namespace librds::tools::info {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char character : value) {
    if (character == '"' || character == '\\') text += '\\';
    text += character;
  }
  return text + '"';
}

// Collects samples by family. Those with equal labels add up, since a series may appear only once.
class Metrics {
 public:
  void add(const std::string& name, const std::string& help, const std::string& labels,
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
  std::ranges::replace_if(
      name, [](unsigned char character) { return std::isalnum(character) == 0; }, '_');
  metrics.add("rds_" + name + "_total", "The counter " + name + ", summed over the hosts.", "",
              counter.value);
}

void add_connection(Metrics& metrics, const rds_info_link& link) {
  const std::string labels =
      fmt::format("{},{},{},{}", label("local", address_text(link.local, link.scope)),
                  label("remote", address_text(link.remote, link.scope)),
                  label("transport", transport_name(link)), label("tos", std::to_string(link.tos)));
  metrics.add("rds_connection_up", "1 if the connection is up.", labels,
              link.state == RDS_LINK_UP ? 1 : 0);
  metrics.add("rds_connection_reconnects_total", "Times it came up, after the first.", labels,
              link.reconnects);
  metrics.add("rds_connection_unacked_messages", "Messages that the peer has not acknowledged.",
              labels, link.unacked_messages);
  metrics.add("rds_connection_unacked_bytes", "Bytes that the peer has not acknowledged.", labels,
              link.unacked_bytes);
}

void add_node(Metrics& metrics, const rds_info_node& node) {
  const std::string address = label("address", address_text(node.address, node.scope));
  metrics.add(
      "rds_host_info", "1 for each hosted address.",
      fmt::format("{},{},{},{}", address, label("program", printable(node.program)),
                  label("transports", printable(node.transports)), label("io", printable(node.io))),
      1);
  metrics.add("rds_host_sockets", "Sockets bound to the address.", address, node.sockets);
  metrics.add("rds_host_connections", "Connections of the address.", address, node.connections);
}

void add_queue(Metrics& metrics, const char* queue,
               const std::vector<rds6_info_message>& messages) {
  std::uint64_t bytes = 0;
  for (const auto& message : messages) bytes += message.len;
  metrics.add("rds_queue_messages", "Messages in the queues.", label("queue", queue),
              messages.size());
  metrics.add("rds_queue_bytes", "Bytes in the queues.", label("queue", queue), bytes);
}

}  // namespace

std::string as_prometheus(const Snapshot& snapshot, const Selection& show) {
  Metrics metrics;
  metrics.add("rds_hosts", "Hosted addresses that this user may see.", "", snapshot.nodes.size());
  if (show.rdma) metrics.add("rds_rdma_connections", "RDMA connections.", "", snapshot.rdma.size());
  if (show.tcp) metrics.add("rds_tcp_streams", "TCP streams.", "", snapshot.tcp.size());
  if (show.sockets) metrics.add("rds_sockets", "Sockets.", "", snapshot.sockets.size());
  if (show.receive_queue) add_queue(metrics, "receive", snapshot.receive_queue);
  if (show.send_queue) add_queue(metrics, "send", snapshot.send_queue);
  if (show.retransmit_queue) add_queue(metrics, "retransmit", snapshot.retransmit_queue);
  for (const auto& counter : snapshot.counters) add_counter(metrics, counter);
  for (const auto& link : snapshot.connections) add_connection(metrics, link);
  if (show.nodes) {
    for (const auto& node : snapshot.nodes) add_node(metrics, node);
  }
  return metrics.to_text();
}

}  // namespace librds::tools::info
