#include "rds/core/send_queue.hpp"

#include <cassert>

#include "rds/base/allocation.hpp"
#include "rds/wire/port_events.hpp"

namespace librds {
namespace {

// A turn is long enough that changing turns costs little, and takes about 1 ms at 100 Mbit/s.
constexpr std::uint32_t kBytesPerTurn = 16 << 10;
// Empty runs are kept up to this many, so that the usual ports never allocate.
constexpr std::size_t kRunsAlwaysKept = 1024;

// Pings and pongs of the connection's own share port 0.
std::uint16_t port_of_turn(const Message& message) {
  if (message.flow != nullptr) return message.source_port;
  const std::optional<wire::PortEvent> event = wire::PortEvent::decode(message.payload());
  return event ? event->ports.watched : wire::kPingPort;
}

}  // namespace

SendQueue::Run* SendQueue::run_of(const Message& message) {
  const std::uint16_t port = port_of_turn(message);
  if (last_used_ != nullptr && last_used_->first == port) return &last_used_->second;
  if (!try_allocating([&] { last_used_ = &*runs_.try_emplace(port).first; })) return nullptr;
  return &last_used_->second;
}

MessageQueue& SendQueue::rearrange() {
  takes_turns_ = false;
  put_in_front_ = 0;
  last_used_ = nullptr;
  runs_.clear();
  return messages_;
}

[[gnu::noinline]] void SendQueue::start_turns() {
  if (runs_.size() > kRunsAlwaysKept) rearrange();
  MessageQueue waiting;
  messages_.extract_if([](const Message& message) { return message.sequence == 0; },
                       [&](MessageRef message) { waiting.push_back(std::move(message)); });
  takes_turns_ = true;
  put_in_front_ = 0;
  while (!waiting.empty()) push(waiting.pop_front());
}

[[gnu::noinline]] void SendQueue::push_in_turn(MessageRef message) {
  Run* run = message->sequence == 0 ? run_of(*message) : nullptr;
  // The plain order is always a right one.
  if (run == nullptr) return rearrange().push_back(std::move(message));
  Message* before = std::exchange(run->last, message.get());
  if (before != nullptr) return messages_.insert_after(*before, std::move(message));
  run->spent = 0;
  messages_.push_back(std::move(message));
}

[[gnu::noinline]] MessageRef SendQueue::pop_in_turn() {
  if (front().sequence == 0 && put_in_front_ > 0) {
    --put_in_front_;
  } else if (front().sequence == 0) {
    Run* run = run_of(front());
    while (run->spent >= kBytesPerTurn) {
      const bool is_alone = run->last == &back();
      run->spent = is_alone ? 0 : run->spent - kBytesPerTurn;
      if (!is_alone) messages_.rotate_after(*run->last);
      run = run_of(front());
    }
    run->spent += wire::kHeaderSize + front().length;
    if (run->last == &front()) run->last = nullptr;
  }
  takes_turns_ = size() > 1;
  return messages_.pop_front();
}

void SendQueue::push_front(MessageRef message) {
  assert(empty() || front().sequence == 0);
  ++put_in_front_;
  messages_.push_front(std::move(message));
}

MessageRef SendQueue::remove(Message& message) {
  assert(message.flow != nullptr);
  if (!takes_turns_ || message.sequence != 0) return messages_.remove(message);
  if (Run* run = run_of(message); run->last == &message) {
    // Nothing that is put in front has a socket's port.
    Message* before = messages_.before(message);
    const bool is_in_run =
        before != nullptr && before->sequence == 0 && port_of_turn(*before) == message.source_port;
    run->last = is_in_run ? before : nullptr;
  }
  return messages_.remove(message);
}

}  // namespace librds
