#include "rds/core/fallback.hpp"

#include <algorithm>

#include "rds/core/node.hpp"

namespace librds {
namespace {

constexpr std::chrono::seconds kTryTcpAfter{1};
// RDMA's chance is counted in ticks, because a process that was stopped has made no attempt in that
// time. 3 s cover an attempt that was under way, and a whole one to a peer that answers slowly.
constexpr std::chrono::milliseconds kFallbackTick{500};
constexpr int kTicksForRdma = 6;
// Messages that are merely in flight hold up the move back for less than this.
constexpr int kTicksBeforeWarning = 6;

ConnectionKey tcp_key_beside(const Connection& rdma) { return {rdma.peer(), TransportKind::kTcp}; }

// Whether the flow goes where this RDMA connection's fallback says.
bool follows(const Flow& flow, const Connection& rdma) {
  return flow.has_sent && flow.socket.may_fall_back() &&
         flow.socket.options().tos == rdma.key().tos;
}

bool has_numbered_messages(const Connection& tcp, const Connection& rdma) {
  bool has_some = false;
  tcp.paths().for_each([&](const Connection& path) {
    has_some |= path.has_numbered_messages([&](const Flow& flow) { return follows(flow, rdma); });
  });
  return has_some;
}

void move_flows(Connection& from, Connection& to, const Connection& rdma) {
  from.paths().for_each([&](Connection& path) {
    for (auto next = path.flows().begin(); next != path.flows().end();) {
      Flow& flow = *next++;
      if (follows(flow, rdma)) flow.socket.move_flow(flow, to.paths().choose(flow.socket.path()));
    }
    path.pass_on_messages();
  });
}

}  // namespace

Fallback::Fallback(Connection& rdma, TimerQueue& timers)
    : rdma_(rdma), timer_(timers, [this] { handle_timer(); }) {}

Fallback::~Fallback() { stop_trying_tcp(); }

Connection* Fallback::find_tcp() const {
  return rdma_.node().find_connection(tcp_key_beside(rdma_));
}

void Fallback::set_fallen_back(bool has_fallen_back) {
  has_fallen_back_ = has_fallen_back;
  if (rdma_.record() != nullptr) rdma_.record()->has_fallen_back = has_fallen_back;
  order_stores();
}

Connection& Fallback::choose() {
  if (has_fallen_back_) {
    if (Connection* tcp = find_tcp()) return *tcp;
    // The TCP connection has been forgotten, with its flows, so the choice is open again.
    set_fallen_back(false);
  }
  if (rdma_.history().kind == PeerKind::kUnknown && !timer_.running() &&
      rdma_.node().listener(TransportKind::kTcp) != nullptr) {
    timer_.start(kTryTcpAfter);
  }
  return rdma_;
}

void Fallback::handle_link_up() {
  ticks_held_on_tcp_ = 0;
  if (has_fallen_back_) timer_.start(Duration::zero());
}

void Fallback::handle_timer() {
  if (rdma_.history().kind == PeerKind::kUnknown) return try_tcp();
  Connection* tcp = find_tcp();
  // A TCP connection that the peer opens later must not draw sockets away from RDMA.
  if (tcp == nullptr) return set_fallen_back(false);
  if (has_fallen_back_) return move_back_from(*tcp);
  if (!is_trying_tcp_) return;
  // RDMA has come up. Left alone, the TCP connection would go on calling a peer that lacks TCP.
  const bool is_useless = tcp->history().kind == PeerKind::kUnknown && tcp->flows().empty();
  stop_trying_tcp();
  if (is_useless && tcp->state() == Connection::State::kDown && tcp->can_be_forgotten()) {
    rdma_.node().forget(*tcp);
  }
}

void Fallback::try_tcp() {
  timer_.start(kFallbackTick);
  if (!is_trying_tcp_) {
    Node& node = rdma_.node();
    // A mere try must not evict another connection, which could even be this one.
    const bool is_full = node.connections().size() >= node.context().settings().max_peers;
    if (is_full && find_tcp() == nullptr) return;
    const Result<Connection*> opened = node.open_connection(tcp_key_beside(rdma_));
    if (!opened.ok()) return;
    is_trying_tcp_ = true;
    (*opened)->add_claim();
  }
  Connection& tcp = *find_tcp();
  if (tcp.shown_state() != Connection::State::kUp) {
    ticks_with_tcp_up_ = 0;
  } else if (ticks_with_tcp_up_++ < kTicksForRdma) {
    rdma_.connect_soon();
  } else {
    move_to(tcp);
  }
}

void Fallback::stop_trying_tcp() {
  ticks_with_tcp_up_ = 0;
  if (!std::exchange(is_trying_tcp_, false)) return;
  // The node's end may have removed it first.
  if (Connection* tcp = find_tcp()) tcp->remove_claim();
}

void Fallback::move_to(Connection& tcp) {
  Context& context = rdma_.context();
  ++context.counters().conn_fell_back;
  context.log().warning(
      rdma_, " has never come up, so sockets that did not choose their ",
      "transport now use TCP, without one-sided operations: ",
      rdma_.last_error().empty() ? "the peer does not answer" : rdma_.last_error());
  timer_.stop();
  stop_trying_tcp();
  set_fallen_back(true);
  move_flows(rdma_, tcp, rdma_);
}

void Fallback::move_back_from(Connection& tcp) {
  if (rdma_.state() != Connection::State::kUp) return;
  if (has_numbered_messages(tcp, rdma_)) {
    if (ticks_held_on_tcp_ < kTicksBeforeWarning && ++ticks_held_on_tcp_ == kTicksBeforeWarning) {
      rdma_.context().log().warning(
          rdma_, " has come up, but sockets stay on TCP until what they sent there has been ",
          "acknowledged or cancelled",
          tcp.shown_state() == Connection::State::kUp ? "" : "; the TCP connection is down");
    }
    return timer_.start(kFallbackTick);
  }
  rdma_.context().log().warning(rdma_, " has come up, and takes over from TCP");
  set_fallen_back(false);
  move_flows(tcp, rdma_, rdma_);
}

}  // namespace librds
