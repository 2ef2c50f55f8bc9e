#include "transport/tcp/security.hpp"

#include <algorithm>

namespace librds::tcp {
namespace {

// A step that costs 1 ms uses up this many milliseconds of the handshakes' allowance.
constexpr int kTimePerHandshakeTime = 3;
// So much of an unused allowance is kept, which lets a few handshakes pass without a pause.
constexpr std::chrono::milliseconds kSavedAllowance{10};
// A step may have been held up, as by SIGSTOP, which must not delay the next for long.
constexpr std::chrono::milliseconds kLongestPauseAfterStep{200};
constexpr std::chrono::seconds kReviewInterval{1};
constexpr std::chrono::seconds kTimeBetweenLikeWarnings{30};

}  // namespace

Security::Security(Context& context, std::unique_ptr<tls::Keyring> keyring)
    : context_(context),
      keyring_(std::move(keyring)),
      plaintext_buffer_(std::make_unique_for_overwrite<std::byte[]>(kPlaintextBufferSize)),
      turn_timer_(context.timers(), [this] { give_turn(); }),
      review_timer_(context.timers(), [this] { review(); }) {
  review_timer_.start(kReviewInterval);
}

bool Security::is_exempt(const Address& peer) const {
  return std::ranges::any_of(context_.settings().tls_exempt,
                             [&](const AddressRange& range) { return range.contains(peer); });
}

void Security::ask_for_turn(TurnTaker& taker, Standing standing) {
  if (taker.is_linked()) return;
  waiting_[static_cast<std::size_t>(standing)].push_back(taker);
  if (!turn_timer_.running()) turn_timer_.start(next_turn_ - context_.now());
}

void Security::give_turn() {
  if (!waiting_[1 - last_served_].empty()) last_served_ = 1 - last_served_;
  List<TurnTaker, TurnTaker>& queue = waiting_[last_served_];
  if (queue.empty()) return;
  TurnTaker& taker = queue.back();
  queue.pop_back();
  // In case the turn throws, the others must not be left waiting.
  turn_timer_.start(kSavedAllowance);

  // This measures real time. By processor time, a process that gets little of it would never pause.
  const Duration before = keyring_->clocks().stopwatch();
  taker.take_turn();
  const Duration cost = keyring_->clocks().stopwatch() - before;
  const Duration pause =
      std::min<Duration>((kTimePerHandshakeTime - 1) * cost, kLongestPauseAfterStep);
  // The context's time is still that from before the step.
  next_turn_ = std::max<Time>(next_turn_, context_.now() - kSavedAllowance) + cost + pause;
  if (waiting_[0].empty() && waiting_[1].empty()) return turn_timer_.stop();
  turn_timer_.start(next_turn_ - context_.now());
}

void Security::watch_over(SecureLink& link) {
  links_.push_back(link);
  all_good_until_ = std::min(all_good_until_, keyring_->good_until(link.session()));
}

void Security::review() {
  review_timer_.start(kReviewInterval);
  const tls::Date today = keyring_->clocks().date();
  if (keyring_->reload()) {
    context_.log().info("the new contents of the TLS files are in force");
  } else if (today <= all_good_until_) {
    return;
  }
  all_good_until_ = tls::Date::max();
  for (SecureLink& link : links_) {
    const tls::Date good_until = keyring_->good_until(link.session());
    if (good_until < today) {
      link.renew();
    } else {
      all_good_until_ = std::min(all_good_until_, good_until);
    }
  }
}

void Security::report_failure(const tls::Ends& ends, std::string_view reason) {
  ++context_.counters().tcp_bad_stream;
  const Text line = concat(ends.local, ends.is_caller ? " has no TLS link to " : " refused ",
                           ends.peer, ": ", reason);
  const std::size_t digest = std::hash<std::string_view>()(line);
  Warning& last = warnings_[digest % warnings_.size()];
  if (last.digest == digest && context_.now() < last.repeat_at) return;
  last = {digest, context_.now() + kTimeBetweenLikeWarnings};
  context_.log().warning(line);
}

}  // namespace librds::tcp
