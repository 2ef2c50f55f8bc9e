#include "transport/tcp/socket_budget.hpp"

#include <algorithm>

namespace librds::tcp {
namespace {

constexpr std::size_t kMostRetriesDialling = 64;
// Dialling a silent peer holds a socket for seconds, so these few are kept back. A knock and its
// answer take one each.
constexpr std::size_t kRoomKeptForCallers = 4;
// Bounds the work of one search for idle streams.
constexpr int kStreamsLookedAt = 128;
constexpr std::chrono::milliseconds kPauseWhileStreamsClose{1};
constexpr std::chrono::milliseconds kPauseWithNothingToClose{20};

}  // namespace

SocketBudget::SocketBudget(Context& context, Network& network)
    : network_(network), timer_(context.timers(), [this] { serve_waiting(); }) {}

bool SocketBudget::may_grant(Purpose purpose) {
  const std::size_t room = network_.room();
  if (room > kPlentyOfRoom) return true;
  if (purpose == Purpose::kAnswer) return room > 0;
  // However little room there is, one link can always dial.
  if (room <= std::min(dialling_, kRoomKeptForCallers)) return false;
  return purpose == Purpose::kFirstAttempt ||
         (queue(Purpose::kFirstAttempt).empty() && dialling_ < kMostRetriesDialling);
}

bool SocketBudget::grant_or_queue(Member& member, Purpose purpose) {
  // A retry is likely to fail, so no stream is closed for it while there is any room.
  if (purpose != Purpose::kRetry) close_idle_streams();
  if (queue(purpose).empty() && may_grant(purpose)) return true;
  queue(purpose).push_back(member);
  if (!timer_.running()) timer_.start(kPauseWhileStreamsClose);
  return false;
}

bool SocketBudget::grant_spare() {
  if (has_plenty()) return true;
  if (!queue(Purpose::kAnswer).empty() || !queue(Purpose::kFirstAttempt).empty()) return false;
  if (network_.room() > kRoomKeptForCallers) return true;
  close_idle_streams();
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
  bool is_anyone_left = false;
  for (const Purpose purpose : {Purpose::kAnswer, Purpose::kFirstAttempt, Purpose::kRetry}) {
    List<Member, Waiting>& waiting = queue(purpose);
    while (!waiting.empty() && may_grant(purpose)) {
      Member& member = waiting.front();
      waiting.pop_front();
      member.handle_socket_granted();
    }
    is_anyone_left |= !waiting.empty();
  }
  if (!is_anyone_left) return;
  close_idle_streams();
  timer_.start(is_closing_streams() ? kPauseWhileStreamsClose : kPauseWithNothingToClose);
}

}  // namespace librds::tcp
