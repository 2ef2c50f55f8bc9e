// The first frame of a link: who the peer is, and whether it has restarted.
#include "rds/core/connection.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

// A node behind NAT keeps the gateway's address for this long after its link has broken, which is
// time enough to reconnect.
constexpr std::chrono::seconds kAddressKeptFor{2};

wire::Extensions greeting_in(const wire::Header& header) {
  return header.is_congestion_map() ? wire::decode_extensions(header.extensions)
                                    : wire::Extensions{};
}

}  // namespace

std::uint32_t Connection::offered_features() const {
  using enum wire::Feature;
  const auto bit = [](wire::Feature feature) { return static_cast<std::uint32_t>(feature); };
  const LinkTraits traits = link_->traits();
  return bit(kTcpAcks) | bit(kHeartbeats) | bit(kControlFrames) |
         (traits.packs_frames ? bit(kPacking) : 0) | (traits.has_paths ? bit(kPaths) : 0);
}

Connection::Welcome Connection::judge_first_frame(const wire::Header& header) const {
  if (!is_first_path()) {
    return is_greeting_of_path(greeting_in(header)) ? Welcome::kYes : Welcome::kNotThePeer;
  }
  // Whatever has taken the place of librds is new to us, and a new peer begins with its map.
  if (history_.kind == PeerKind::kLibrds && !header.is_congestion_map())
    return Welcome::kNotThePeer;
  const wire::Extensions greeting = greeting_in(header);
  // After a true restart the old link breaks or is black-holed as soon as the refusal tests it.
  if (shown_state() == State::kUp && nat_check_.may_be_another_node(greeting)) {
    return Welcome::kAddressTaken;
  }
  const bool is_in_use = state_ == State::kUp || context_.now() - changed_at_ < kAddressKeptFor;
  return is_in_use && nat_check_.is_another_node(greeting) ? Welcome::kAddressTaken : Welcome::kYes;
}

void Connection::handle_refusal(const wire::Header& header) {
  ++context_.counters().conn_nat_refused;
  context_.log().warning(*this, ": refused a second node that NAT puts behind the peer's ",
                         "address, because the two would get each other's messages");
  nat_check_.note_refusal(greeting_in(header));
  // If the first node has gone without a word, this finds out, and the second's next try works.
  request_ack();
}

void Connection::extend_greeting(Time deadline) {
  if (state_ != State::kGreeting || drop_due_ || !retry_timer_.running()) return;
  if (deadline > retry_timer_.deadline()) retry_timer_.start(deadline - context_.now());
}

RDS_COLD void Connection::handle_first_frame(const wire::Header& header) {
  if (header.is_control()) {
    const wire::Control control = wire::decode_control(header);
    distrust_link("the peer refused the link, for a reason that this librds does not know");
    if (control.type == wire::Control::Type::kAddressTaken) nat_check_.handle_frame(control);
    return;
  }
  if (judge_first_frame(header) == Welcome::kNotThePeer) {
    if (!is_first_path()) {
      first_.test_link();
      return distrust_link("the peer is not the one that path 0 has met");
    }
    return distrust_link("what came from the peer's address did not begin with a congestion map");
  }
  const wire::Extensions extensions = greeting_in(header);
  const std::optional<wire::Greeting>& greeting = extensions.greeting;
  const PeerKind kind = greeting ? PeerKind::kLibrds : PeerKind::kPlain;
  bool is_another_node = false;
  if (history_.kind != PeerKind::kUnknown &&
      (kind != history_.kind || (greeting && greeting->incarnation != history_.life))) {
    is_another_node = nat_check_.is_another_node(extensions);
    if (!nat_check_.set_aside_peer(extensions)) {
      return distrust_link("there is no memory to remember the earlier node behind NAT");
    }
    handle_peer_restart(is_another_node);
  }
  history_.kind = kind;
  if (greeting) {
    history_.life = greeting->incarnation;
    nat_check_.restore(history_);
    per_link_.features = greeting->features & offered_features();
  }
  save_history();
  const LinkTraits traits = link_->traits();
  nat_check_.start_link(extensions, traits.may_pass_nat && is_first_path() &&
                                        has_feature(wire::Feature::kControlFrames));

  set_state(State::kUp);
  changed_at_ = context_.now();
  was_closed_idle_ = false;
  backoff_.leave_crowd();
  ++times_up_;
  ++context_.counters().conn_established;
  down_timer_.stop();
  ListHook<Node>::unlink();
  if (std::exchange(warned_unreachable_, false))
    context_.log().warning(*this, " is reachable again");
  context_.log().info(*this, " is up; the peer is ", greeting ? "librds" : "plain RDS");

  if (traits.kernels_use_probes && !has_feature(wire::Feature::kTcpAcks)) kernel_acks_.start_link();
  port_watch_.start_link();
  port_watchers_.start_link();
  if (kernel_acks_.needs_introduction()) introduce();
  is_called_for_ = false;
  is_first_path() ? paths_.handle_first_up(is_another_node) : paths().handle_up(*this);
  fallback_.handle_link_up();
  pause_if_full();
  request_transmit();
}

void Connection::handle_peer_restart(bool is_another_node) {
  // What has not left yet goes to the new life, unless that is a different node behind a gateway.
  const auto was_for_earlier_life = [&](const Message& message) {
    return message.sequence != 0 || message.flow == nullptr || is_another_node;
  };
  unsent_.rearrange().extract_if(was_for_earlier_life, [this](MessageRef message) {
    if (message->flow != nullptr) {
      ++context_.counters().send_drop_restarted;
      port_watch_.handle_dropped_by_restart(*message);
    }
    finish(std::move(message), TransferStatus::kDropped);
  });
  if (is_another_node) {
    context_.log().warning(*this, " now leads to another node behind NAT, so the messages for the ",
                           "earlier one were dropped");
  }
  kernel_acks_.handle_peer_restart();
  report_restart();
  port_watchers_.clear();
  port_watch_.handle_restart();
}

void Connection::report_restart() {
  history_ = {history_.kind};
  save_history();
  if (!is_first_path()) return;
  ++context_.counters().peer_restarted;
  context_.log().info(*this, ": the peer has restarted");
  watch_.handle_restart();
}

}  // namespace librds
