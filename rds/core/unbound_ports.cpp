#include "rds/core/unbound_ports.hpp"

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

// A peer that scans the ports must not give rds-info a line for each.
constexpr std::size_t kMostCountedPorts = 1024;
// A held port congests at this much memory, long before its peers would be stalled.
constexpr std::uint64_t kFootprintOfCongestion = 1 << 20;

}  // namespace

UnboundPorts::UnboundPorts(Context& context)
    : context_(context),
      startup_timer_(context.timers(), [this] { end_startup_hold(); }),
      close_timer_(context.timers(), [this] { end_due_holds(); }) {}

void UnboundPorts::start_holding() {
  const Duration hold = context_.settings().startup_hold;
  if (hold > Duration::zero()) startup_timer_.start(hold);
}

bool UnboundPorts::expect_socket(std::uint16_t port) {
  const Duration hold = context_.settings().port_hold;
  return hold > Duration::zero() && try_allocating([&] {
           Held& held = held_[port];
           held.port = port;
           held.until = context_.now() + hold;
           after_close_.push_back(held);
           if (!close_timer_.running()) close_timer_.start(hold);
         });
}

bool UnboundPorts::add(MessageRef message) {
  Connection& connection = *message->connection;
  const std::uint16_t port = message->destination_port;
  const auto found = held_.find(port);
  Held* held = found != held_.end() ? &found->second : nullptr;
  const bool follows_close = held != nullptr && held->is_linked();
  const bool follows_start =
      startup_timer_.running() && connection.peer() != connection.node().address();
  if ((!follows_close && !follows_start) || message->source_port == wire::kPingPort) {
    ++context_.counters().recv_drop_no_sock;
    count_drop(*message);
    return true;
  }
  if (held == nullptr && !try_allocating([&] { held = &held_[port]; })) return false;
  ++context_.counters().recv_held_for_bind;
  connection.hold(*message);
  held->footprint += message->footprint();
  held->messages.push_back(std::move(message));
  if (follows_close && (held->footprint > kFootprintOfCongestion || connection.is_near_stall())) {
    connection.notices().tell_congested(port, held->told_of_congestion);
  }
  return true;
}

void UnboundPorts::count_drop(const Message& message) {
  message.connection->port_watchers().handle_dropped(message);
  const std::uint16_t port = message.destination_port;
  if (dropped_.size() >= kMostCountedPorts && !dropped_.contains(port)) dropped_.clear();
  static_cast<void>(try_allocating([&] { ++dropped_[port]; }));
}

MessageRef UnboundPorts::take_first(Held& held) {
  MessageRef message = held.messages.pop_front();
  message->connection->release(*message);
  return message;
}

void UnboundPorts::drop(std::uint16_t port) {
  release(port, [this](const MessageRef& message) {
    ++context_.counters().recv_drop_no_sock;
    count_drop(*message);
  });
}

void UnboundPorts::drop_all() {
  while (!held_.empty()) drop(held_.begin()->first);
}

void UnboundPorts::end_startup_hold() {
  for (auto next = held_.begin(); next != held_.end();) {
    const auto& [port, held] = *next++;
    if (!held.is_linked()) drop(port);
  }
}

void UnboundPorts::end_due_holds() {
  while (!after_close_.empty() && after_close_.front().until <= context_.now()) {
    drop(after_close_.front().port);
  }
  if (!after_close_.empty()) close_timer_.start(after_close_.front().until - context_.now());
}

}  // namespace librds
