// All that two addresses share on one transport, TOS and path. It outlives any stream or queue
// pair.
//
// A message stays queued until the peer acknowledges it. When a link dies, what was sent on it goes
// back to the front of the queue and is sent again, flagged, and the receiver drops what it has
// already seen. Every link opens with a congestion map in each direction, and nothing else is sent
// before the peer's has come: it says whether the peer is librds, and whether it has restarted.
//
// Invariants:
// - The numbered messages of `unacked_` and then `unsent_` are in the order of their numbers, and
//   those without a number come last.
// - A frame is received wholly or not at all, and only a received frame is ever acknowledged.
// - No call throws.
//
// connection.cpp has the link's life, connection_greeting.cpp its first frame, connection_send.cpp
// the outgoing frames and acks, connection_receive.cpp the incoming frames, connection_ledger.cpp
// the change of host, and connection_paths.cpp what only a further path does.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>

#include "rds/core/backoff.hpp"
#include "rds/core/congestion_notices.hpp"
#include "rds/core/context.hpp"
#include "rds/core/fallback.hpp"
#include "rds/core/flow.hpp"
#include "rds/core/kernel_acks.hpp"
#include "rds/core/ledger.hpp"
#include "rds/core/nat_check.hpp"
#include "rds/core/path_relief.hpp"
#include "rds/core/paths.hpp"
#include "rds/core/peer_watch.hpp"
#include "rds/core/port_watch.hpp"
#include "rds/core/port_watchers.hpp"
#include "rds/core/send_queue.hpp"
#include "rds/wire/congestion_map.hpp"
#include "rds/wire/extensions.hpp"

namespace librds {

struct Frame {
  wire::Header header;
  // The payload, or null if there is none. Keep the reference for as long as the bytes are needed.
  MessageRef message;
  // To be carried out first, and answered with handle_transfer_done. If it is silent, the header
  // is not sent. Valid until that answer or handle_link_down.
  const Transfer* transfer = nullptr;
};

struct OwesAck;  // Tags the list of the connections that may have an ack to volunteer.

class Connection : Pinned,
                   public ListHook<PendingWork>,
                   public ListHook<Node>,
                   public ListHook<OwesAck> {
 public:
  enum class State : std::uint8_t {
    kDown,        // Waiting out a backoff, or for a reason to connect
    kConnecting,  // The link is making an attempt, ours or the peer's
    kGreeting,    // The link is up, and the peer's first frame has not come
    kUp,
  };
  // Why an attempt has failed, as far as that matters to the next.
  enum class Failure : std::uint8_t { kOther, kNothingListens };
  // What a new stream from the peer may do, judged by its first frame.
  enum class Welcome : std::uint8_t { kYes, kNotThePeer, kAddressTaken };

  // `first` is the first path, or null if this is it.
  Connection(Node& node, const ConnectionKey& key, const PeerHistory& history, Connection* first);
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
  void handle_link_down(std::string_view reason, Failure failure = Failure::kOther);
  // The peer cannot open the link itself and asks us to: connects at once if down.
  void handle_knock();
  // The link is up but nothing gets through it, or that has ended.
  void handle_black_hole(bool is_black_holed);
  // Why the present attempt is held up.
  void set_last_error(std::string_view reason) { last_error_ = reason; }
  const Backoff& backoff() const { return backoff_; }
  // Says whether a new stream may replace the link, and changes nothing.
  Welcome judge_first_frame(const wire::Header& header) const;
  // The link has turned away a stream that was judged kAddressTaken.
  void handle_refusal(const wire::Header& header);
  // Our first frames are still on their way, so the peer has until `deadline` to send its own.
  void extend_greeting(Time deadline);
  // The link waits for memory. Warns, but not at each try.
  void report_shortage();
  // Ends the link for as long as neither end needs it, if it has been idle for a while.
  bool close_if_idle();

  // Asks for a call of Link::transmit at the next flush.
  void request_transmit();
  // Sends a frame that any peer may be sent, which brings a reset if the peer has lost the link.
  void test_link();
  // Whether more than one socket deals with the peer through this connection.
  bool is_shared() const { return !flows_.empty() && &flows_.front() != &flows_.back(); }
  // `transmit` has found another thread in the middle of a write.
  void handle_busy_link();
  // Fills in the next frame, which from then on counts as sent. False if there is none.
  bool poll_frame(Frame& frame);
  void handle_transfer_done(const Transfer& transfer, TransferStatus status);

  // Takes a whole frame and copies its payload. The link has checked the length against
  // wire::kMaxReceivePayload. False if there is no memory: the frame has not been received, and
  // no later one may be handed in before it.
  [[nodiscard]] bool handle_frame(const wire::Header& header, Bytes payload);
  // Like the form above, for a payload that the link received straight into a message from the
  // pool.
  [[nodiscard]] bool handle_frame(const wire::Header& header, MessageRef payload);
  // Whether both ends offered the feature on this link. False before the peer's first frame.
  bool has_feature(wire::Feature feature) const {
    return (per_link_.features & static_cast<std::uint32_t>(feature)) != 0;
  }

  // ---- For sockets and the node ----

  void enqueue(MessageRef message);
  // Takes back all of the messages, which are on this connection's queues.
  void cancel(MessagesByPort::Messages& messages);
  // Asks the peer to acknowledge all that is queued now.
  void request_ack();
  void volunteer_ack();
  // Breaks the link at the next flush. It comes back by itself.
  void drop(std::string_view reason);
  // Starts the next attempt now if one is due later, and hurries one that is under way.
  void connect_soon();
  // The machine has lost or regained the node's address.
  void handle_address_change();
  // Called by the context's flush.
  void do_pending_work();
  bool can_be_forgotten() const;

  void add_flow(Flow& flow) { flows_.push_back(flow); }
  // The first path watches the peer for all paths.
  PeerWatch& watch() { return first_.watch_; }
  PortWatch& port_watch() { return port_watch_; }
  PortWatchers& port_watchers() { return port_watchers_; }
  // False if there is no memory, or if RDS_MAX_PONGS pings, pongs and events are unacknowledged.
  bool send_port_event(const wire::PortEvent& event);

  // Charges a received message to this peer for as long as it is held.
  void hold(Message& message);
  void release(const Message& message);
  bool is_near_stall() const { return held_bytes_ >= context_.settings().max_peer_bytes / 2; }
  // Whether the link has stopped reading, because of RDS_MAX_PEER_BYTES.
  bool is_paused() const { return per_link_.paused; }
  bool is_stalled() const { return per_link_.paused || per_link_.discarding; }

  const wire::CongestionMap& peer_map() const { return peer_map_; }
  // The flow's socket is to hear when the peer's ports clear.
  void list_as_refused(Flow& flow);
  CongestionNotices& notices() { return notices_; }
  void handle_notice_due();
  // A connection to the node's own address is both ends, so its notices need not wait for a flush.
  void hear_own_notices();

  // ---- For moving sockets between transports and paths ----

  Fallback& fallback() { return fallback_; }
  List<Flow>& flows() { return flows_; }
  // While it has a claim, the connection seeks a link and is kept, as if messages were waiting.
  void add_claim();
  void remove_claim() { --claims_; }
  // The peer may have a numbered message already, and only the connection that numbered it could
  // tell a copy of it. So a flow that has one cannot move.
  bool has_numbered_messages(auto flow_matches) const {
    const auto matches = [&](const Message& message) {
      return message.flow != nullptr && flow_matches(*message.flow);
    };
    const auto first_new = std::ranges::find(unsent(), 0U, &Message::sequence);
    return std::ranges::any_of(unacked_, matches) ||
           std::any_of(unsent().begin(), first_new, matches);
  }
  // Hands over the messages whose flows have moved to other connections.
  void pass_on_messages();

  // ---- For paths ----

  bool is_first_path() const { return key_.path == 0; }
  Connection& first_path() const { return first_; }
  Paths& paths() const { return first_.paths_; }
  bool needs_link() const;
  bool has_seen_nat() const { return nat_check_.has_seen_nat(); }
  bool is_seen_at_another_address() const { return nat_check_.is_seen_at_another_address(); }
  // The peer expects a link for this further path.
  void handle_invitation();
  // Whether an attempt is under way that needs nothing more from the first path.
  bool is_link_agreed() const;
  // Call it while the link is not up. The peer may then get its unacknowledged messages twice.
  void take_back_numbers();
  // The first path has come up, perhaps to another life of the peer.
  void follow_first_path(bool is_another_node);
  void forget_peer_map();
  // While they are held, no message leaves the queue. The end of the link ends the hold.
  void hold_messages(bool holds);
  bool holds_messages() const { return per_link_.holds_messages; }
  // A new number must not overtake the messages that are being sent again.
  bool is_resending() const { return !unsent_.empty() && unsent_.front().sequence != 0; }
  // Whether the peer has acknowledged every number so far, even those of cancelled messages.
  bool has_all_acks() const { return per_link_.ack_received + 1 >= next_tx_; }

  // ---- For a change of host ----

  // Null while the node keeps no ledger.
  ConnectionRecord* record() const { return record_; }
  void enter_in(Ledger& ledger);
  bool has_kernel_without_acks() const {
    return history_.kind == PeerKind::kPlain && link_->traits().kernels_use_probes;
  }
  // Goes on from where an earlier host was.
  void restore(const ConnectionRecord& earlier);
  // The earlier host had stored this message, but not yet recorded it.
  void restore_arrival(std::uint64_t sequence);
  // Every socket has put its messages back.
  void resume();

  // ---- For the information options ----

  // A link that carries nothing is shown as one that is being connected.
  State shown_state() const { return per_link_.is_black_holed ? State::kConnecting : state_; }
  const PeerHistory& history() const { return history_; }
  std::uint64_t next_tx() const { return next_tx_; }
  const MessageQueue& unsent() const { return unsent_.messages(); }
  const MessageQueue& unacked() const { return unacked_; }
  std::uint64_t reconnects() const { return times_up_ > 0 ? times_up_ - 1 : 0; }
  std::string_view last_error() const { return last_error_; }
  // Times of the wall clock, which are 0 until the event has happened.
  struct Milestones {
    Duration attempted{};
    Duration connected{};
    Duration lost{};
    std::uint32_t attempts = 0;  // Since the link was last lost
  };
  const Milestones& milestones() const { return milestones_; }

 private:
  // State that starts afresh with each link.
  struct PerLink {
    std::uint32_t features = 0;
    std::uint32_t frames_sent = 0;
    std::uint32_t frames_received = 0;
    bool has_greeted = false;
    bool has_heard_greeting = false;
    bool has_told_generation = false;
    bool map_due = false;
    bool ack_due = false;
    bool ack_request_due = false;
    bool farewell_due = false;
    bool discarding = false;    // Messages are ignored, and fetched again on the next link.
    bool is_untrusted = false;  // All frames are ignored, and the link is about to be dropped.
    bool paused = false;
    bool is_black_holed = false;
    bool has_moved_message = false;
    bool holds_messages = false;
    std::optional<wire::ExtensionArea> silent_write_to_tell;
    std::uint64_t ack_to_send = 0;
    std::uint64_t ack_sent = 0;
    std::uint64_t ack_received = 0;
    std::uint64_t ack_requested_for = 0;
    std::uint64_t next_tx_at_tick = 0;
    std::uint32_t packets_unmarked = 0;
    std::uint64_t bytes_unmarked = 0;
  };

  // connection.cpp
  void set_state(State state);
  void begin_outage();
  bool has_user_messages() const;
  bool wants_link() const;
  void join_crowd();
  void schedule_retry();
  void rest();
  void handle_retry_timer();
  void await_peer();
  void check_silence();
  void handle_down_timer();
  void distrust_link(std::string_view reason);

  // connection_greeting.cpp
  void handle_first_frame(const wire::Header& header);
  void handle_peer_restart(bool is_another_node);
  void report_restart();
  std::uint32_t offered_features() const;

  // connection_ledger.cpp
  void save_history();

  // connection_paths.cpp
  void attempt_further_path(bool is_invited);
  bool is_greeting_of_path(const wire::Extensions& extensions) const;

  // connection_send.cpp
  bool uses_acks() const { return kernel_acks_.source() == AckSource::kAckField; }
  bool has_frames_out_of_turn() const;
  bool poll_out_of_turn(Frame& frame);
  bool poll_map(Frame& frame);
  MessageRef make_map();
  bool poll_message(Frame& frame);
  bool poll_ack(Frame& frame);
  void save_number(const Message& message);
  void introduce();
  void queue_probe();
  void mark_for_ack(const Message& message, wire::Header& header);
  wire::ExtensionArea extensions_of(const Message& message);
  MessageRef make_ping_or_pong(std::uint16_t source_port, std::uint16_t destination_port);
  void handle_ack(std::uint64_t ack);
  void handle_ack_timer();
  void handle_probe_pong();
  void check_probe();
  void requeue_unacked();
  void finish(MessageRef message, TransferStatus status);

  // connection_receive.cpp
  bool receive(const wire::Header& header, Bytes payload, MessageRef message);
  bool take_frame(const wire::Header& header, Bytes payload, MessageRef message);
  bool accept_message(const wire::Header& header, Bytes payload, MessageRef message);
  bool dispatch(const wire::Header& header, Bytes payload, MessageRef message);
  void note_write(const wire::Extensions& extensions);
  bool answer_ping(const wire::Header& header);
  void handle_probe(const wire::Header& header);
  bool handle_control(const wire::Control& control);
  bool handle_map(Bytes map);
  void handle_peer_map_change(std::uint64_t folded_before, std::uint64_t freed);
  void pause_if_full();

  Node& node_;
  Context& context_;
  ConnectionKey key_;
  Connection& first_;
  State state_ = State::kDown;
  PerLink per_link_;
  PeerHistory history_;
  ConnectionRecord* record_ = nullptr;

  std::uint64_t next_tx_;
  SendQueue unsent_;      // Messages to resend come first, and already have a number.
  MessageQueue unacked_;  // Sent on this link.
  List<PendingTransfer, Connection> transfers_;
  std::uint32_t own_messages_ = 0;  // Pings, pongs and port events, on the two queues.
  std::uint64_t held_bytes_ = 0;
  List<Flow> flows_;

  wire::CongestionMap peer_map_;
  List<Flow, Refused> refused_flows_;
  CongestionNotices notices_{*this};
  KernelAcks kernel_acks_;
  NatCheck nat_check_{*this};
  PeerWatch watch_;
  PortWatch port_watch_{*this};
  PortWatchers port_watchers_{*this, context_.timers()};
  Backoff backoff_;
  Fallback fallback_{*this, context_.timers()};
  std::uint32_t claims_ = 0;
  Paths paths_{*this, context_.timers()};
  std::unique_ptr<PathRelief> relief_;  // Null until threads have contended for the link.

  bool connect_due_ = false;
  bool drop_due_ = false;
  bool warned_unreachable_ = false;
  bool reason_is_ours_ = false;
  bool peer_is_calling_ = false;
  bool was_closed_idle_ = false;
  // These three are for a further path. It is called for if an attempt has had to be put off.
  bool is_called_for_ = false;
  bool awaits_invitation_ = false;
  bool is_invited_ = false;
  Failure last_failure_ = Failure::kOther;
  Time changed_at_;  // When the link last came up, or the outage began
  Time next_shortage_warning_;
  std::uint64_t times_up_ = 0;
  Milestones milestones_;

  Timer retry_timer_;  // While down, the backoff; after that, the limit on the peer's silence.
  Timer down_timer_;   // Warns of an unreachable peer, and forgets a long-gone one.
  Timer ack_timer_;
  std::unique_ptr<Link> link_;
  BoundedText<255> last_error_;  // It fits the field in rds_info_link.
};

}  // namespace librds
