#include "rds/core/paths.hpp"

#include <algorithm>

#include "rds/core/node.hpp"

namespace librds {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenBlackHoleChecks{250};
constexpr wire::Control::Type kNoFrameDue{};

// A flow that has only received stays on the first path, whatever its socket's index.
std::uint8_t path_wanted_by(const Flow& flow) { return flow.has_sent ? flow.socket.path() : 0; }

// All paths share one watch on the peer, so a move does not start the peer's silence afresh.
void move_to_path(Flow& flow, Connection& path) {
  const Time watched_since = flow.watched_since;
  flow.socket.move_flow(flow, path);
  flow.watched_since = watched_since;
}

}  // namespace

Paths::Paths(Connection& first, TimerQueue& timers)
    : first_(first), all_{&first}, black_hole_timer_(timers, [this] { check_black_holes(); }) {
  asked_since_.fill(kNever);
}

void Paths::add(Connection& path) {
  all_[path.key().path] = &path;
  existing_.set(path.key().path);
}

void Paths::remove(const Connection& path) {
  all_[path.key().path] = nullptr;
  existing_.reset(path.key().path);
  asked_since_[path.key().path] = kNever;
}

Result<Connection*> Paths::open(std::uint8_t index) {
  ConnectionKey key = first_.key();
  key.path = index;
  return first_.node().open_connection(key);
}

bool Paths::can_be_asked_for() const {
  return first_.has_feature(wire::Feature::kPaths) &&
         first_.has_feature(wire::Feature::kControlFrames);
}

// Behind NAT the peer's address may pass between nodes, which only a first path can tell apart. An
// end that learns of the NAT late has chosen paths already, and the other end refuses them.
bool Paths::are_offered() const { return can_be_asked_for() && !first_.has_seen_nat(); }

// ---- Which path a socket uses ----

void Paths::set_in_use(Set in_use) {
  in_use_ = in_use;
  if (first_.record() != nullptr) first_.record()->paths_in_use = in_use.to_ulong();
  order_stores();
}

Connection& Paths::choose(std::uint8_t index) {
  if (index == 0) return first_;
  if (in_use_[index] && existing_[index]) return *all_[index];
  const auto has_index = [&](const Flow& flow) { return path_wanted_by(flow) == index; };
  const bool may_leave =
      are_offered() && std::ranges::none_of(first_.flows(), has_index) && open(index).ok();
  set_in_use(Set(in_use_).set(index, may_leave));
  return may_leave ? *all_[index] : first_;
}

void Paths::spread() {
  Set wanted;
  for (const Flow& flow : first_.flows()) wanted.set(path_wanted_by(flow));
  Set moving;
  for (std::uint8_t index = 1; index < wire::kMaxPaths; ++index) {
    const auto has_index = [&](const Flow& flow) { return path_wanted_by(flow) == index; };
    moving[index] = wanted[index] && !first_.has_numbered_messages(has_index) && open(index).ok();
  }
  if (moving.none()) return;
  set_in_use(in_use_ | moving);
  for (auto next = first_.flows().begin(); next != first_.flows().end();) {
    Flow& flow = *next++;
    if (moving[path_wanted_by(flow)]) move_to_path(flow, *all_[path_wanted_by(flow)]);
  }
  first_.pass_on_messages();
}

bool Paths::vacate(Connection& path) {
  if (path.has_numbered_messages([](const Flow&) { return true; })) return false;
  set_in_use(Set(in_use_).reset(path.key().path));
  const bool had_sockets = !path.flows().empty();
  while (!path.flows().empty()) move_to_path(path.flows().front(), first_);
  path.pass_on_messages();
  if (path.state() != Connection::State::kUp) path.forget_peer_map();
  return had_sockets;
}

void Paths::give_up(Connection& path, std::string_view reason) {
  if (!vacate(path)) return;
  first_.context().log().warning(path, " cannot be had, so its sockets share path 0: ", reason);
}

bool Paths::has_last_words(std::uint16_t port, const Connection& except) const {
  if (!has_further()) return false;
  const auto lingers = [&](const Flow& flow) {
    return flow.unacked.messages > 0 && flow.socket.is_closed() && flow.socket.local().port == port;
  };
  return std::ranges::any_of(all_, [&](Connection* path) {
    return path != nullptr && path != &except && std::ranges::any_of(path->flows(), lingers);
  });
}

// ---- The first path's links ----

bool Paths::need_first() const {
  return has_further() && std::any_of(all_.begin() + 1, all_.end(), [](const Connection* path) {
           return path != nullptr && path->shown_state() != Connection::State::kUp &&
                  !path->is_link_agreed() && path->needs_link();
         });
}

void Paths::handle_first_up(bool is_another_node) {
  for_each([&](Connection& path) {
    if (path.is_first_path()) return;
    path.follow_first_path(is_another_node);
    if (!are_offered()) vacate(path);
  });
  if (are_offered()) spread();
}

void Paths::handle_first_down(bool was_closed_idle) {
  has_frames_ = false;
  frames_due_.fill(kNoFrameDue);
  asked_since_.fill(kNever);
  // What the peer has agreed to may no longer hold for whoever answers at its address. But a link
  // that was closed while idle has made room for just these attempts.
  for_each([&](Connection& path) {
    if (path.is_first_path() || path.state() != Connection::State::kConnecting) return;
    if (was_closed_idle && path.is_link_agreed()) return;
    path.drop("path 0 is down");
  });
}

// ---- Agreeing on a link ----

void Paths::send(wire::Control::Type type, std::uint8_t index) {
  frames_due_[index] = type;
  has_frames_ = true;
  first_.request_transmit();
}

wire::Control Paths::take_frame() {
  const auto is_due = [](wire::Control::Type type) { return type != kNoFrameDue; };
  const auto index =
      static_cast<std::uint16_t>(std::ranges::find_if(frames_due_, is_due) - frames_due_.begin());
  const wire::Control frame{std::exchange(frames_due_[index], kNoFrameDue), index};
  has_frames_ = std::ranges::any_of(frames_due_, is_due);
  return frame;
}

void Paths::ask_for(const Connection& path) {
  using enum wire::Control::Type;
  const std::uint8_t index = path.key().path;
  asked_since_[index] = std::min(asked_since_[index], first_.context().now());
  // An invitation that is due must not be lost, and makes the peer connect anyway.
  if (frames_due_[index] == kPathReady) return;
  send(path.link().traits().opens_link ? kPathWanted : kPathReady, index);
}

void Paths::handle_frame(const wire::Control& control) {
  using enum wire::Control::Type;
  if (control.port == 0 || control.port >= wire::kMaxPaths || !can_be_asked_for() ||
      !first_.node().may_have_links()) {
    return;
  }
  const auto index = static_cast<std::uint8_t>(control.port);
  if (control.type == kPathRefused) {
    if (!existing_[index] || all_[index]->state() > Connection::State::kConnecting) return;
    constexpr std::string_view kReason = "the peer has RDS_MAX_PEERS connections, or sees NAT";
    all_[index]->drop(kReason);
    // NAT that appears later makes this node a new peer, with no record of any path's numbers.
    if (first_.is_seen_at_another_address()) all_[index]->take_back_numbers();
    return give_up(*all_[index], kReason);
  }
  if (!are_offered()) return send(kPathRefused, index);
  // The peer may have messages that can go on no other path.
  if (!existing_[index]) first_.node().make_room();
  const Result<Connection*> path = open(index);
  // Without memory there is no answer, and the peer asks again.
  if (path.status().code() == ENOMEM) return;
  if (!path.ok()) return send(kPathRefused, index);
  if (control.type == kPathWanted) return send(kPathReady, index);
  (*path)->handle_invitation();
}

void Paths::handle_up(const Connection& path) { asked_since_[path.key().path] = kNever; }

void Paths::handle_failed_attempt(Connection& path) {
  Context& context = first_.context();
  Time& since = asked_since_[path.key().path];
  if (since != kNever && context.now() - since >= context.settings().handshake_timeout) {
    give_up(path, path.last_error());
  }
  if (!path.needs_link()) since = kNever;
}

// ---- Black holes ----

// A further path cannot dial beside its stream, so the first path finds out when the peer is back.
void Paths::handle_black_hole() {
  first_.request_ack();
  black_hole_timer_.start(kTimeBetweenBlackHoleChecks);
}

void Paths::check_black_holes() {
  const bool is_peer_back =
      first_.context().now() - first_.watch().last_heard() < kTimeBetweenBlackHoleChecks;
  for_each([&](Connection& path) {
    if (path.is_first_path() || path.shown_state() == path.state()) return;
    if (is_peer_back) return path.drop("the link was black-holed, while path 0 gets through");
    if (first_.state() == Connection::State::kUp) first_.request_ack();
    black_hole_timer_.start(kTimeBetweenBlackHoleChecks);
  });
}

}  // namespace librds
