// A bound port: its receive queue, its send budget and its notifications.
#pragma once

#include <boost/circular_buffer.hpp>
#include <map>
#include <memory>
#include <unordered_map>

#include "rds/core/congestion_notices.hpp"
#include "rds/core/context.hpp"
#include "rds/core/flow.hpp"
#include "rds/core/peer_history.hpp"
#include "rds/core/port.hpp"

namespace librds {

// Whoever uses a socket. It stops observing when it is destroyed.
class SocketObserver : public ListHook<SocketObserver> {
 public:
  virtual ~SocketObserver() = default;
  // Comes from Context::flush, once for any number of changes.
  virtual void handle_socket_changed() = 0;
  // The socket is about to close. This is the observer's last chance to send.
  virtual void handle_socket_closing() {}
  // The socket has finished closing, or its node has been removed.
  virtual void handle_socket_gone() = 0;
};

// Keeps a socket's messages where they outlive this process.
class Keeper {
 public:
  virtual ~Keeper() = default;
  // Stores a message before it is acknowledged, and sets its place. False if there is no memory.
  virtual bool keep_received(Message& message) = 0;
  // The payload of a message that has been kept. It is shorter if it cannot be read.
  virtual Bytes kept_payload(const Message& message) = 0;
  // These are for sent messages that have a place. The first is called before the message goes on
  // the wire.
  virtual void handle_numbered(const Message& message) = 0;
  virtual void handle_done(const Message& message) = 0;
};

class Socket final : public Port, Pinned, public ListHook<PendingWork> {
 public:
  Socket(Node& node, std::uint16_t port, TransportKind transport, const PortOptions& options,
         std::uint64_t id);
  ~Socket() override;

  void add_observer(SocketObserver& observer) { observers_.push_back(observer); }
  // Frees the port at once. The socket lives on until its messages are acknowledged or it has
  // lingered long enough, and takes no more calls.
  void close();
  bool is_closed() const { return closed_; }
  // Whether closing now would cancel nothing.
  bool is_drained() const { return lingering_messages_ == 0 && transfers_.empty(); }
  void request_acks();

  Endpoint local() const override { return local_; }
  TransportKind transport() const override { return transport_; }
  Status configure(const PortOptions& options) override;
  Readiness readiness() const override;
  bool take_congestion_lifted() override { return std::exchange(congestion_lifted_, false); }

  Status send(const Outgoing& outgoing) override { return queue(outgoing, Checks::kAll); }
  // Like `send`, with a message from the pool that has the payload already.
  Status send_copied(const Outgoing& outgoing, Message& copy) {
    return queue(outgoing, Checks::kAll, 0, &copy);
  }
  // Queues a plain message only if that changes nothing but the queues: the socket stays writable,
  // and the batch does not become urgent.
  bool send_quietly(const Outgoing& outgoing);
  Status check_send(const Outgoing& outgoing) override;
  Status cancel(const Endpoint& to) override;
  Result<Unacked> unacked(const Address& peer) override;
  Status reset_connections(const std::optional<Address>& peer, std::uint8_t tos) override;

  std::optional<std::uint8_t> expect_input(Awaited awaited) override;
  bool peek(Incoming& first) override;
  void consume() override;
  // The first message, if it is plain and taking it changes nothing but the queue. Otherwise null.
  const Message* find_quiet_message() const;
  void consume_quietly() {
    ++context_.counters().recv_delivered;
    consume();
  }
  std::uint64_t unread_bytes() override { return received_bytes_ + unread_in_rings_.bytes; }
  Notices notices() override;
  std::size_t take_transfer_notices(std::span<TransferNotice> into) override;
  std::size_t take_zerocopy_cookies(std::span<std::uint32_t> into) override;
  std::uint64_t take_congestion_mask() override;

  Result<std::uint64_t> register_region(const RegionRequest& request) override;
  Status free_region(std::uint64_t cookie, bool invalidate) override;

  Node& node() const { return node_; }
  std::uint64_t id() const { return id_; }
  const PortOptions& options() const { return options_; }
  // The index of the path that it uses with any peer that has paths. Its first send fixes that, and
  // only a PathRelief changes it.
  std::uint8_t path() const { return path_; }
  void fix_path(std::uint8_t path);
  void change_path(std::uint8_t path);
  const Unacked& queued() const { return queued_; }
  // The memory that those messages take.
  std::uint64_t queued_footprint() const { return queued_footprint_; }
  // Unread notifications count too, or a program that never reads them would grow without bound.
  std::size_t charged_messages() const {
    return queued_.messages + transfers_.size() + transfer_notices_.size() +
           zerocopy_cookies_.size();
  }
  MessageQueue& received() { return received_; }
  const MessageQueue& received() const { return received_; }
  bool is_congested() const { return congested_; }
  // Counts the messages and events that it has ever received.
  std::uint64_t arrivals() const { return arrivals_; }
  static void describe(const Message& message, Incoming& incoming);

  // For a socket that has a mailbox.
  Keeper* keeper() const { return keeper_; }
  // From now on the mailbox reports zero-copy cookies. Null leaves the mailbox as it is, for the
  // next host.
  void set_keeper(Keeper* keeper);
  const boost::circular_buffer<std::uint32_t>& unreported_cookies() const {
    return zerocopy_cookies_;
  }
  // The congested ports, each as a wire::folded_bit, whose clearing the program expects to hear of.
  std::uint64_t awaited_ports() const {
    return met_congestion_ && options_.monitors_congestion == 0 ? ~std::uint64_t{0} : armed_ports_;
  }
  // Visits the unacknowledged messages, those for any one destination in their order.
  void for_each_sent(auto visit) {
    for (auto& [peer, flow] : flows_) {
      for (auto& [port, messages] : flow.messages.lists()) {
        for (Message& message : messages) visit(message);
      }
    }
  }
  // Makes all the checks of `send` except that of the send budget.
  Result<Flow*> check_destination(const Outgoing& outgoing);
  // For a message that a holder has already put in the mailbox: the budget has some slack.
  Status send_accepted(const Outgoing& outgoing) { return queue(outgoing, Checks::kBudget); }
  // Unread messages that never passed through the node count towards the receive limit too.
  void set_unread_in_rings(const Unacked& unread);
  const Unacked& unread_in_rings() const { return unread_in_rings_; }
  // If the port is full, a sender on the node's own address knows that when this returns.
  void warn_of_congestion(Connection& to_own_address);
  const std::map<Address, Flow>& flows() const { return flows_; }
  // These put back what an earlier host had.
  Flow& add_flow(Connection& connection);
  Status restore_sent(const Outgoing& outgoing, std::uint64_t sequence) {
    return queue(outgoing, Checks::kNone, sequence);
  }
  void restore_received(MessageRef message) { add_received(std::move(message)); }

  // What only the information options show.
  struct Label {
    Endpoint connected;
    std::uint64_t inode = 0;
  };
  Label label;
  // If set, the port events that an earlier host has given the socket are unknown.
  bool has_had_other_host = false;

  // The rest is for the node and its connections.
  // Makes sure that the peer's events can be reported. False if there is no memory for that.
  [[nodiscard]] bool prepare_to_hear(Connection& connection) {
    return options_.peer_timeout_ms == 0 || report_sender(connection);
  }
  // False if there is no memory, and the message has not been taken.
  [[nodiscard]] bool deliver(MessageRef message);
  void handle_message_done(Message& message, TransferStatus status);
  void handle_transfer_done(PendingTransfer& transfer, TransferStatus status);
  // A peer that has refused this socket has freed these ports, folded. Returns whether the socket
  // wants to hear of that peer's next change too.
  bool handle_ports_freed(std::uint64_t ports);
  Duration peer_timeout() const { return std::chrono::milliseconds(options_.peer_timeout_ms); }
  // Does nothing if peer events are off, or if it is no news.
  void report_peer(Flow& flow, PeerEvent event);
  // A peer that restarts without end must not fill a socket that nobody reads.
  bool has_place_for_event() const {
    return received_.size() < context_.settings().max_socket_messages;
  }
  // False if there is no place or no memory.
  bool add_event(Connection& connection, PeerEvent event, std::uint16_t port = 0,
                 std::uint32_t dropped = 0);
  void forget(Flow& flow);
  bool may_fall_back() const {
    return transport_ == TransportKind::kRdma && options_.may_fall_back != 0;
  }
  void move_flow(Flow& flow, Connection& connection);
  void do_pending_work();

 private:
  enum class Checks : std::uint8_t { kNone, kBudget, kAll };

  Status queue(const Outgoing& outgoing, Checks checks, std::uint64_t sequence = 0,
               Message* copy = nullptr);
  bool pass_to_keeper(MessageRef& message);
  void add_received(MessageRef message);
  Status check_flow(Flow& flow, const Outgoing& outgoing);
  Status check_peer_has_room(Flow& flow, const Outgoing& outgoing);
  Result<Connection*> connection_to(const Address& peer);
  Result<Flow*> flow_to(const Address& peer);
  bool report_sender(Connection& connection);
  void prepare_completion(const Outgoing& outgoing, Flow& flow, Message& message);
  void watch(Flow& flow);
  bool has_room(std::uint64_t slack = 0) const;
  bool is_crowded(std::size_t factor) const;
  void shut();
  void give_up_port();
  MessageRef with_payload(MessageRef unread);
  void stop_watching_ports();
  void lift_congestion(std::uint64_t ports);
  void congest_if_full(Connection& sender, bool has_payload);
  void clear_if_drained();
  void cancel_all();
  void handle_linger_timer();

  Node& node_;
  Context& context_;
  std::uint64_t id_;
  Endpoint local_;
  TransportKind transport_;
  PortOptions options_;
  List<SocketObserver, SocketObserver> observers_;
  Keeper* keeper_ = nullptr;
  bool closed_ = false;
  bool is_path_fixed_ = false;
  std::uint8_t path_ = 0;

  std::map<Address, Flow> flows_;
  Flow* last_flow_ = nullptr;
  Unacked queued_;
  std::uint64_t queued_footprint_ = 0;
  std::uint32_t lingering_messages_ = 0;  // All but pings, whose answers nobody would read.
  std::uint32_t borrowing_messages_ = 0;
  std::unordered_map<const PendingTransfer*, std::unique_ptr<PendingTransfer>> transfers_;

  MessageQueue received_;
  ConnectionKey last_sender_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t received_bytes_ = 0;
  std::uint64_t received_footprint_ = 0;
  Unacked unread_in_rings_;
  bool congested_ = false;
  bool shows_congestion_ = false;
  // The port stays congested above this footprint, if a peer's unread total was the reason.
  std::uint64_t relief_footprint_ = UINT64_MAX;
  CongestionNotices::Audience told_of_congestion_;

  bool met_congestion_ = false;
  bool congestion_lifted_ = false;
  bool sender_waits_ = false;
  std::uint64_t armed_ports_ = 0;
  std::uint64_t fired_ports_ = 0;
  // Each send reserves the place of its completion, so that an ack never has to allocate.
  boost::circular_buffer<TransferNotice> transfer_notices_;
  boost::circular_buffer<std::uint32_t> zerocopy_cookies_;
  Timer linger_timer_;
};

}  // namespace librds
