#include "transport/rdma/transport.hpp"

#include <algorithm>
#include <array>

namespace librds::rdma {
namespace {

constexpr int kEventsPerPoll = 32;

}  // namespace

const char* name_of(Event::Kind kind) {
  static constexpr std::array<const char*, Event::kKinds> kNames{
      "ADDR_RESOLVED",    "ADDR_ERROR",    "ROUTE_RESOLVED", "ROUTE_ERROR",    "CONNECT_REQUEST",
      "CONNECT_RESPONSE", "ESTABLISHED",   "REJECTED",       "CONNECT_ERROR",  "UNREACHABLE",
      "DISCONNECTED",     "TIMEWAIT_EXIT", "ADDR_CHANGE",    "DEVICE_REMOVAL", "OTHER",
      "QP_ERROR",         "FIRST_DATA",    "TIMEOUT"};
  return kNames[static_cast<std::size_t>(kind)];
}

// Visits each once, at the first listener that holds it.
void RdmaTransport::for_each_adapter(auto visit) {
  for (auto listener = listeners_.begin(); listener != listeners_.end(); ++listener) {
    Adapter* adapter = listener->adapter();
    const auto holds_it = [&](const RdmaListener& other) { return other.adapter() == adapter; };
    if (adapter != nullptr && std::none_of(listeners_.begin(), listener, holds_it)) visit(*adapter);
  }
}

Result<std::unique_ptr<Listener>> RdmaTransport::listen(Node& node) {
  auto listener = std::make_unique<RdmaListener>(*this, node);
  if (const Status status = listener->start(); !status.ok()) return status;
  listeners_.push_back(*listener);
  return {std::move(listener)};
}

Result<std::shared_ptr<Adapter>> RdmaTransport::open_adapter(const Address& address) {
  const auto name = fabric_->find_device(address);
  if (!name.ok()) return name.status();
  for (const RdmaListener& listener : listeners_) {
    Adapter* adapter = listener.adapter();
    if (adapter != nullptr && adapter->device().name() == *name) return adapter->shared_from_this();
  }
  auto device = fabric_->open_device(address);
  if (!device.ok()) return device.status();
  auto adapter = std::make_shared<Adapter>(context_, std::move(*device));
  if (const Status status = adapter->open(); !status.ok()) return status;
  return adapter;
}

bool RdmaTransport::poll() {
  bool worked = false;
  for_each_adapter([&](Adapter& adapter) { worked |= adapter.poll(); });
  for (int count = 0; count < kEventsPerPoll && fabric_->has_events(); ++count) {
    Event event;
    if (!fabric_->next_event(event)) break;
    // At once, because destroying an id waits for this.
    fabric_->acknowledge_event();
    worked = true;
    dispatch(event);
  }
  return worked;
}

bool RdmaTransport::prepare_to_sleep() {
  bool may_sleep = !fabric_->has_events();
  for_each_adapter([&](Adapter& adapter) { may_sleep &= adapter.prepare_to_sleep(); });
  return may_sleep;
}

void RdmaTransport::dispatch(Event& event) {
  // Attempts and listeners outlive this call, but an attempt's id may not outlive the next line.
  EventTarget* target = event.id != nullptr ? event.id->target : nullptr;
  // What came before the event goes first: a peer's last frames, or the cause of a failure.
  for_each_adapter([](Adapter& adapter) { adapter.drain(); });

  if (target != nullptr) return target->handle_event(event);
  if (event.device == nullptr) {
    ++context_.counters().ib_stale_event;
  } else if (event.kind == Event::Kind::kDeviceRemoval) {
    handle_device_removal(*event.device, event.words);
  } else {
    for_each_adapter([&](Adapter& adapter) {
      if (&adapter.device() == event.device) adapter.handle_queue_pair_error(event);
    });
  }
}

void RdmaTransport::handle_device_removal(const Device& device, std::string_view words) {
  std::shared_ptr<Adapter> leaving;  // Until every listener has let go.
  Text reason;
  for (RdmaListener& listener : listeners_) {
    if (listener.adapter() == nullptr || &listener.adapter()->device() != &device) continue;
    if (!leaving) {
      leaving = listener.adapter()->shared_from_this();
      reason =
          concat("the RDMA device ", device.name(), " ", words.empty() ? "was removed" : words);
      ++context_.counters().ib_device_removed;
      context_.log().warning(reason, "; messages wait until it is back");
    }
    listener.handle_device_lost(reason);
  }
}

}  // namespace librds::rdma
