// All that two addresses share on one transport and TOS. It outlives any stream or queue pair.
//
// A message stays queued until the peer acknowledges it. When a link dies, what was sent on it goes
// back to the front of the queue and is sent again, flagged, and the receiver drops what it has
// already seen. Every link opens with a congestion map in each direction, and nothing else is sent
// before the peer's has come: it says whether the peer is librds, and whether it has restarted.
//
// The definitions are split by job: connection.cpp has the link's life, connection_send.cpp the
// outgoing frames and acks, and connection_receive.cpp the incoming frames.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "rds/core/context.hpp"
#include "rds/core/flow.hpp"
#include "rds/wire/congestion_map.hpp"
#include "rds/wire/extensions.hpp"

namespace librds {

struct ConnectionKey {
  Address peer;
  TransportKind transport = TransportKind::kLoop;
  std::uint8_t tos = 0;

  // NOLINTNEXTLINE(*-use-nullptr): clang-tidy 14 misreads a defaulted comparison.
  friend auto operator<=>(const ConnectionKey&, const ConnectionKey&) = default;
};

// The values of RDS_LINK_PEER_UNKNOWN and its kin.
enum class PeerKind : std::uint8_t { kUnknown, kPlain, kLibrds };

// Which life of the peer a connection has met, and which of its messages.
struct PeerHistory {
  PeerKind kind = PeerKind::kUnknown;
  std::uint64_t life = 0;  // The incarnation of librds, the generation of a kernel, or 0.
  std::uint64_t first_rx = 0;
  std::uint64_t next_rx = 0;
};

struct Frame {
  wire::Header header;
  // The payload, or null if there is none. Keep the reference for as long as the bytes are needed.
  MessageRef message;
  // To be carried out first, and answered with handle_transfer_done. If it is silent, the header
  // is not sent. Valid until that answer or handle_link_down.
  const Transfer* transfer = nullptr;
};

class Connection : Pinned, public ListHook<PendingWork>, public ListHook<Node> {
 public:
  enum class State : std::uint8_t {
    kDown,        // Waiting out a backoff, or for a reason to connect
    kConnecting,  // The link is making an attempt, ours or the peer's
    kGreeting,    // The link is up, and the peer's first frame has not come
    kUp,
  };

  Connection(Node& node, const ConnectionKey& key, const PeerHistory& history);
  ~Connection();

  Node& node() const { return node_; }
  Context& context() const { return context_; }
  const ConnectionKey& key() const { return key_; }
  const Address& peer() const { return key_.peer; }
  Link& link() const { return *link_; }
  State state() const { return state_; }
  // Such as "10.0.0.1 -> 10.0.0.2 (tcp)".
  Text to_string() const;

  // ---- For the link ----

  // The peer has begun an attempt. Holds off our own, like a call of Link::connect.
  void handle_link_connecting();
  // Allowed while down or connecting, and before the first frame is handed in.
  void handle_link_up();
  // The attempt has failed or the link has ended, and the device has let go of every transfer. The
  // reason becomes the last error, unless it is empty. Schedules the next attempt.
  void handle_link_down(std::string_view reason);
  // The peer cannot open the link itself and asks us to: connects at once if down.
  void handle_knock();

  // Asks for a call of Link::transmit at the next flush.
  void request_transmit();
  // Fills in the next frame, which from then on counts as sent. False if there is none.
  bool poll_frame(Frame& frame);
  void handle_transfer_done(const Transfer& transfer, TransferStatus status);

  // Takes a whole frame and copies its payload. The link has checked the length against
  // wire::kMaxReceivePayload. False if there is no memory: the frame has not been received, and
  // no later one may be handed in before it.
  [[nodiscard]] bool handle_frame(const wire::Header& header, Bytes payload);
  // The same, for a payload that the link received straight into a message from the pool.
  [[nodiscard]] bool handle_frame(const wire::Header& header, MessageRef payload);
  // Whether both ends offered the feature on this link. False before the peer's first frame.
  bool has_feature(wire::Feature feature) const {
    return (features_ & static_cast<std::uint32_t>(feature)) != 0;
  }

  // ---- For sockets and the node ----

  void enqueue(MessageRef message);
  // Takes back a flow's messages, all or those for one port.
  void cancel(const Flow& flow, std::optional<std::uint16_t> port);
  // Copies what a flow's messages borrow from the caller.
  void own_payloads(const Flow& flow);
  // Asks the peer to acknowledge all that is queued now.
  void request_ack();
  void volunteer_ack();
  // Breaks the link at the next flush. It comes back by itself.
  void drop(std::string_view reason);
  // Starts the next attempt now, if one is due later.
  void connect_soon();
  // Called by the context's flush.
  void do_pending_work();
  bool can_be_forgotten() const;

  void add_flow(Flow& flow) { flows_.push_back(flow); }
  // A flow's peer events have been turned on, off or changed.
  void update_watch();
  // A flow had no room for its peer event.
  void report_when_heard() { flows_await_peer_ = true; }
  // Charges a received message to this peer for as long as it is held.
  void hold(Message& message);
  void release(const Message& message);

  const wire::CongestionMap& peer_map() const { return peer_map_; }
  void handle_local_map_changed();

  // ---- For the information options ----

  const PeerHistory& history() const { return history_; }
  std::uint64_t next_tx() const { return next_tx_; }
  const MessageQueue& unsent() const { return unsent_; }
  const MessageQueue& unacked() const { return unacked_; }
  std::uint64_t reconnects() const { return times_up_ > 0 ? times_up_ - 1 : 0; }
  std::string_view last_error() const { return last_error_; }

 private:
  // How the peer confirms messages on this link.
  enum class AckSource : std::uint8_t {
    kAckField,
    kPongs,   // A kernel on TCP sends no acks, but its pong proves all that preceded the ping.
    kStream,  // It answers no pings either, which leaves TCP's own acknowledgement.
  };

  // State that starts afresh with each link.
  struct PerLink {
    AckSource ack_source = AckSource::kAckField;
    bool map_due = false;
    bool ack_due = false;
    bool ack_request_due = false;
    bool discarding = false;
    bool paused = false;
    std::uint64_t ack_to_send = 0;
    std::uint64_t ack_sent = 0;
    std::uint64_t ack_requested_for = 0;
    std::uint64_t next_tx_at_tick = 0;
    std::uint32_t packets_unmarked = 0;
    std::uint64_t bytes_unmarked = 0;
    Time probe_reached_peer = kNever;
  };

  // connection.cpp
  void set_state(State state);
  void begin_outage();
  bool has_user_messages() const;
  bool needs_link() const;
  void schedule_retry();
  void handle_retry_timer();
  void await_peer();
  void check_silence();
  void handle_down_timer();
  void handle_watch_timer();
  void handle_first_frame(const wire::Header& header);
  void handle_peer_restart();
  void report_restart();
  std::uint32_t offered_features() const;

  // connection_send.cpp
  bool poll_map(Frame& frame);
  bool poll_message(Frame& frame);
  bool poll_ack(Frame& frame);
  void introduce();
  // A new number must not overtake the messages that are being sent again.
  bool is_resending() const { return !unsent_.empty() && unsent_.front().sequence != 0; }
  void queue_probe();
  void mark_for_ack(const Message& message, wire::Header& header);
  wire::ExtensionArea extensions_of(const Message& message) const;
  MessageRef make_control(std::uint16_t source_port, std::uint16_t destination_port);
  void handle_ack(std::uint64_t ack);
  void handle_ack_timer();
  void handle_probe_pong();
  void check_probe();
  void requeue_unacked();
  void finish(MessageRef message, TransferStatus status);

  // connection_receive.cpp
  bool receive(const wire::Header& header, Bytes payload, MessageRef message);
  bool accept_message(const wire::Header& header, Bytes payload, MessageRef message);
  bool dispatch(const wire::Header& header, Bytes payload, MessageRef message);
  bool answer_ping(const wire::Header& header);
  void handle_probe(const wire::Header& header);
  void handle_map(Bytes map);
  void handle_heard();
  void pause_if_full();

  Node& node_;
  Context& context_;
  ConnectionKey key_;
  State state_ = State::kDown;
  PerLink per_link_;
  std::uint32_t features_ = 0;
  PeerHistory history_;
  wire::CongestionMap peer_map_;

  std::uint64_t next_tx_;
  MessageQueue unsent_;   // Messages to resend come first, and already have a number.
  MessageQueue unacked_;  // Sent on this link.
  List<PendingTransfer, Connection> transfers_;
  std::uint32_t control_messages_ = 0;  // Pongs and probes on the two queues.
  // A pong does not name its ping, so it proves something only while one probe is in flight.
  std::uint32_t probes_in_flight_ = 0;
  std::uint64_t probe_sequence_ = 0;
  bool peer_answers_probes_ = false;
  bool introduced_ = false;  // A kernel on TCP has been sent our first probes.
  std::uint64_t held_bytes_ = 0;

  List<Flow> flows_;
  bool flows_await_peer_ = false;  // Some flow is to report the peer as up when it is heard.
  Time last_heard_;
  Time watch_due_;

  bool connect_due_ = false;
  bool drop_due_ = false;
  bool warned_unreachable_ = false;
  bool warned_no_pongs_ = false;
  bool reason_is_ours_ = false;
  bool peer_is_calling_ = false;
  Duration backoff_ceiling_{};
  Time down_since_;
  std::uint64_t times_up_ = 0;
  BoundedText<255> last_error_;  // As long as in rds_info_link.

  Timer retry_timer_;  // While down, the backoff; after that, the limit on the peer's silence.
  Timer down_timer_;   // Warns of an unreachable peer, and forgets a long-gone one.
  Timer ack_timer_;
  Timer watch_timer_;
  std::unique_ptr<Link> link_;
};

}  // namespace librds
