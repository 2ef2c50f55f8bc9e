// What a connection does for paths. paths.hpp has the whole picture.
#include "rds/base/allocation.hpp"
#include "rds/core/connection.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

// This only says when to ask again. An answer that comes later is still taken.
constexpr std::chrono::seconds kPatienceForPath{1};

}  // namespace

[[gnu::noinline]] void Connection::handle_busy_link() {
  if (!is_first_path() || !is_shared() || unsent_.empty() || unsent_.back().flow == nullptr) return;
  const auto create = [this] { relief_ = std::make_unique<PathRelief>(*this, context_.timers()); };
  if (relief_ || try_allocating(create)) relief_->handle_contention(*unsent_.back().flow);
}

void Connection::hold_messages(bool holds) {
  if (state_ != State::kUp || std::exchange(per_link_.holds_messages, holds) == holds) return;
  holds ? request_ack() : request_transmit();
}

void Connection::attempt_further_path(bool is_invited) {
  is_called_for_ = false;
  if (!paths().can_be_asked_for()) {
    is_called_for_ = true;
    return handle_link_down("path 0 is down");
  }
  awaits_invitation_ = !is_invited;
  // The link's own limits leave out its wait for a descriptor.
  retry_timer_.start(is_invited ? Duration(2 * context_.settings().handshake_timeout)
                                : Duration(kPatienceForPath));
  is_invited ? link_->connect() : paths().ask_for(*this);
}

void Connection::handle_invitation() {
  if (!link_->traits().opens_link) return;
  if (state_ >= State::kGreeting || drop_due_) {
    // Either the invitation has crossed our link, or the peer has lost that link.
    is_called_for_ = true;
    return test_link();
  }
  if (state_ == State::kConnecting && !awaits_invitation_) return;
  was_closed_idle_ = false;
  is_invited_ = connect_due_ = true;
  context_.schedule(*this);
}

bool Connection::is_link_agreed() const {
  if (drop_due_ || state_ == State::kDown || state_ == State::kUp) return false;
  // An end that cannot open the link gets no answer to its invitation but the link itself.
  return !awaits_invitation_ || !link_->traits().opens_link;
}

void Connection::take_back_numbers() {
  // The last goes first, so that the next host never finds a number behind a message without one.
  MessageQueue& messages = unsent_.rearrange();
  for (auto next = messages.end(); next != messages.begin();) {
    Message& message = *--next;
    if (std::exchange(message.sequence, 0) != 0 && record_ != nullptr) save_number(message);
  }
}

bool Connection::is_greeting_of_path(const wire::Extensions& extensions) const {
  const std::optional<wire::Greeting>& greeting = extensions.greeting;
  return greeting && greeting->path() == key_.path && first_.history_.kind == PeerKind::kLibrds &&
         greeting->incarnation == first_.history_.life;
}

void Connection::follow_first_path(bool is_another_node) {
  const PeerHistory& present = first_.history_;
  const bool has_met_other_life = history_.kind != PeerKind::kUnknown &&
                                  (history_.kind != present.kind || history_.life != present.life);
  if (has_met_other_life || is_another_node) {
    // The link sends and takes nothing more, so its messages need not wait for its end.
    if (state_ >= State::kGreeting) distrust_link("the peer has restarted");
    unsent_.prepend(unacked_);
    history_.kind = PeerKind::kUnknown;
    handle_peer_restart(is_another_node);
    forget_peer_map();
  }
  if (state_ == State::kDown && wants_link()) {
    backoff_.reset();
    connect_soon();
  }
}

void Connection::forget_peer_map() {
  const std::uint64_t folded = std::exchange(peer_map_, {}).folded();
  if (folded != 0) handle_peer_map_change(folded, ~std::uint64_t{0});
}

}  // namespace librds
