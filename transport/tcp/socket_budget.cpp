#include "transport/tcp/socket_budget.hpp"

namespace librds::tcp {
namespace {

constexpr std::size_t kMostRetriesDialling = 64;
// Bounds the work of one search for idle streams.
constexpr int kStreamsLookedAt = 128;
constexpr std::chrono::milliseconds kPauseWhileStreamsClose{1};
constexpr std::chrono::milliseconds kPauseWithNothingToClose{20};

}  // namespace

SocketBudget::SocketBudget(Context& context, Network& network)
    : network_(network), timer_(context.timers(), [this] { serve_waiting(); }) {}

bool SocketBudget::may_grant(bool is_retry) {
  const std::size_t room = network_.room();
  if (room > kPlentyOfRoom) return true;
  return room > 0 && (!is_retry || (first_attempts_.empty() && dialling_ < kMostRetriesDialling));
}

bool SocketBudget::grant_or_queue(Member& member, bool is_retry) {
  // A retry is likely to fail, so no stream is closed for it while there is any room.
  if (!is_retry) close_idle_streams();
  List<Member, Waiting>& queue = is_retry ? retries_ : first_attempts_;
  if (queue.empty() && may_grant(is_retry)) return true;
  queue.push_back(member);
  if (!timer_.running()) timer_.start(kPauseWhileStreamsClose);
  return false;
}

bool SocketBudget::make_room_for_caller() {
  close_idle_streams();
  return network_.room() > 0;
}

void SocketBudget::close_idle_streams() {
  const std::size_t room = network_.room();
  for (int looks = 0; looks < kStreamsLookedAt && !streams_.empty(); ++looks) {
    if (room + closing_ >= kPlentyOfRoom / 2) return;
    Member& member = streams_.front();
    streams_.pop_front();
    if (!member.close_if_idle()) streams_.push_back(member);
  }
}

void SocketBudget::serve_waiting() {
  for (const bool is_retry : {false, true}) {
    List<Member, Waiting>& queue = is_retry ? retries_ : first_attempts_;
    while (!queue.empty() && may_grant(is_retry)) {
      Member& member = queue.front();
      queue.pop_front();
      member.handle_socket_granted();
    }
  }
  if (first_attempts_.empty() && retries_.empty()) return;
  close_idle_streams();
  timer_.start(is_closing_streams() ? kPauseWhileStreamsClose : kPauseWithNothingToClose);
}

}  // namespace librds::tcp
