#include "rds/core/path_relief.hpp"

#include "rds/core/node.hpp"

namespace librds {
namespace {

using namespace std::chrono_literals;

// Threads that meet less often than this lose next to nothing by sharing a stream.
constexpr std::uint16_t kContentionsForRelief = 32;
constexpr Duration kTimeForContentions = 100ms;

constexpr Duration kLongestOpening = 1s;
constexpr Duration kLongestDraining = 100ms;
constexpr Duration kTimeBetweenReliefSteps = 200us;
// The rest doubles with each failure, because each may have held up the first path.
constexpr Duration kRestAfterFailedRelief = 10s;
constexpr int kMostRestDoublings = 8;

// A socket has one index for all its peers, so one with several would need them all drained at
// once.
bool may_be_moved(const Socket& socket) {
  return socket.path() == 0 && !socket.is_closed() && socket.flows().size() == 1;
}

}  // namespace

PathRelief::PathRelief(Connection& first, TimerQueue& timers)
    : first_(first), timer_(timers, [this] { handle_timer(); }) {}

void PathRelief::handle_contention(const Flow& flow) {
  const Time now = first_.context().now();
  if (now >= stage_end_ && !timer_.running()) {
    stage_ = Stage::kCounting;
    stage_end_ = now + kTimeForContentions;
    contentions_ = 0;
  }
  if (stage_ != Stage::kCounting || !may_be_moved(flow.socket) ||
      ++contentions_ < kContentionsForRelief) {
    return;
  }
  index_ = first_.node().spare_path();
  if (index_ == 0 || !first_.paths().are_offered()) return end(kTimeForContentions);
  socket_id_ = flow.socket.id();
  has_called_ = false;
  begin(Stage::kOpening, kLongestOpening);
}

void PathRelief::begin(Stage stage, Duration limit) {
  stage_ = stage;
  stage_end_ = first_.context().now() + limit;
  timer_.start(kTimeBetweenReliefSteps);
}

void PathRelief::end(Duration rest) {
  first_.hold_messages(false);
  stage_ = Stage::kResting;
  stage_end_ = first_.context().now() + rest;
}

Flow* PathRelief::find_movable_flow() const {
  const Node& node = first_.node();
  const auto socket = node.sockets().find(socket_id_);
  if (socket == node.sockets().end() || !may_be_moved(*socket->second) ||
      node.has_sockets_on_path(index_) || !first_.paths().are_offered()) {
    return nullptr;
  }
  const auto is_its = [&](const Flow& flow) { return &flow.socket == socket->second.get(); };
  const auto flow = std::ranges::find_if(first_.flows(), is_its);
  return flow != first_.flows().end() && flow->has_sent ? &*flow : nullptr;
}

void PathRelief::handle_timer() {
  Flow* flow = find_movable_flow();
  if (flow == nullptr) return end(Duration::zero());
  // The end of the link, or a close that cannot wait, has ended the hold.
  if (stage_ == Stage::kDraining && !first_.holds_messages()) return end(kTimeForContentions);
  const Result<Connection*> opened = first_.paths().open(index_);
  if (!opened.ok() || first_.context().now() >= stage_end_) {
    return end(kRestAfterFailedRelief * (1 << std::min(failures_++, kMostRestDoublings)));
  }
  Connection& path = **opened;
  const bool is_up = path.shown_state() == Connection::State::kUp;

  if (stage_ == Stage::kOpening && is_up && !first_.is_resending()) {
    first_.hold_messages(true);
    return begin(Stage::kDraining, kLongestDraining);
  }
  if (stage_ == Stage::kOpening && !std::exchange(has_called_, true)) path.connect_soon();
  if (stage_ == Stage::kOpening || !first_.has_all_acks()) {
    return timer_.start(kTimeBetweenReliefSteps);
  }
  // What an earlier socket of the port has left must not be overtaken.
  if (is_up && !first_.paths().has_last_words(flow->socket.local().port, path)) {
    first_.paths().set_in_use(Paths::Set(first_.paths().in_use()).set(index_));
    flow->socket.change_path(index_);
    flow->socket.move_flow(*flow, path);
    first_.pass_on_messages();
    ++first_.context().counters().conn_relieved;
  }
  end(Duration::zero());
}

}  // namespace librds
