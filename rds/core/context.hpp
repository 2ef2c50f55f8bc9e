// The protocol core of one process: its nodes, and what they share.
//
// The core does no I/O, reads no clock and takes no lock. Whoever drives it repeats four steps:
// set_time, hand in the transports' events and the sockets' calls, fire_timers, flush.
//
// When memory runs out, only `open_node`, `bind` and registering a region may throw, and they leave
// nothing behind. Every other call reports ENOMEM, or puts its work off and tries again.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <random>

#include "rds/base/address.hpp"
#include "rds/base/list.hpp"
#include "rds/base/log.hpp"
#include "rds/base/settings.hpp"
#include "rds/base/terms.hpp"
#include "rds/core/backoff.hpp"
#include "rds/core/counters.hpp"
#include "rds/core/message.hpp"
#include "rds/core/port.hpp"
#include "rds/core/timer.hpp"
#include "rds/core/transport.hpp"

namespace librds {

class Connection;
class Node;
class Socket;

struct PendingWork;  // Tags the lists that `flush` empties.

class Context : Pinned {
 public:
  struct Start {
    Time now;
    Duration wall_time{};  // Since 1970. Sequence numbers start from it.
    std::uint64_t seed = 0;
  };

  Context(Settings settings, const Start& start, Log::Sink log_sink);
  ~Context();

  const Settings& settings() const { return settings_; }
  const Terms& terms() const { return terms_; }
  Counters& counters() { return counters_; }
  Log& log() { return log_; }
  MessagePool& pool() { return pool_; }
  TimerQueue& timers() { return timers_; }
  Time now() const { return timers_.now(); }
  Duration wall_time() const { return wall_offset_ + now().time_since_epoch(); }
  std::uint64_t random() { return random_(); }

  // A transport has to outlive the nodes: call remove_nodes before destroying it.
  void add_transport(TransportKind kind, Transport& transport);
  Transport* transport(TransportKind kind) const { return transports_[static_cast<int>(kind)]; }

  using Nodes = std::map<Address, std::unique_ptr<Node>>;
  const Nodes& nodes() const { return nodes_; }
  Node* find_node(const Address& address) const;
  // Finds or starts the node, listening on every transport that has the address. Fails unless it
  // then listens on `wanted`, or without that on the transport that the settings select.
  Result<Node*> open_node(const Address& address, std::optional<TransportKind> wanted = {});
  // Opens the node too. The socket belongs to the node until Socket::close.
  Result<Socket*> bind(const BindRequest& request);
  // Like the death of a process: nothing lingers and nothing is flushed.
  void remove_node(const Address& address);
  void remove_nodes();

  void set_time(Time now) { timers_.set_now(now); }
  void fire_timers() { timers_.fire_due(); }
  // Tells sockets' observers what changed, and lets links connect, disconnect and transmit.
  void flush();
  // Only the first part of `flush`, so that frames stay batched.
  void notify_observers();
  bool has_work() const { return !busy_connections_.empty() || !changed_sockets_.empty(); }
  // What sockets have queued since the last flush.
  struct Batch {
    std::size_t bytes = 0;
    bool is_urgent = false;  // Something in it is alone on its connection, or short of room.
    std::uint8_t last_path = 0;
  };
  Batch& batch() { return batch_; }
  // Has every connection acknowledge all that it has received, whether asked or not.
  void volunteer_acks();

  // Connections and sockets call these to have their pending work done at the next flush.
  void schedule(Connection& connection);
  void schedule(Socket& socket);
  Backoff::CrowdSizes& crowd_sizes() { return crowd_sizes_; }

 private:
  Result<std::pair<Node*, TransportKind>> listen(const Address& address,
                                                 std::optional<TransportKind> wanted);

  Settings settings_;
  Terms terms_ = Terms::of(settings_);
  TimerQueue timers_;
  Log log_;
  Counters counters_;
  MessagePool pool_;
  Duration wall_offset_;
  std::mt19937_64 random_;
  std::array<Transport*, 4> transports_{};
  List<Connection, PendingWork> busy_connections_;
  List<Socket, PendingWork> changed_sockets_;
  Batch batch_;
  Backoff::CrowdSizes crowd_sizes_{};
  Nodes nodes_;
};

}  // namespace librds
