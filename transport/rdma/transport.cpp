#include "transport/rdma/transport.hpp"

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

Result<std::unique_ptr<Listener>> RdmaTransport::listen(Node& node) {
  auto listener = std::make_unique<RdmaListener>(*this, node);
  if (const Status status = listener->start(); !status.ok()) return status;
  listeners_.push_back(*listener);
  return {std::move(listener)};
}

Result<std::shared_ptr<Adapter>> RdmaTransport::open_adapter(const Address& address,
                                                             const DeviceName& name) {
  for (Adapter& adapter : adapters_) {
    if (adapter.device().name() == name.view()) return adapter.shared_from_this();
  }
  auto device = fabric_->open_device(address);
  if (!device.ok()) return device.status();
  auto adapter = std::make_shared<Adapter>(context_, std::move(*device));
  if (const Status status = adapter->open(); !status.ok()) return status;
  adapters_.push_back(*adapter);
  return adapter;
}

RDS_HOT bool RdmaTransport::poll() {
  bool worked = false;
  for (Adapter& adapter : adapters_) worked |= adapter.poll();
  return (fabric_->has_events() && handle_events()) || worked;
}

RDS_COLD bool RdmaTransport::handle_events() {
  bool worked = false;
  for (int count = 0; count < kEventsPerPoll && fabric_->has_events(); ++count) {
    Event event;
    if (!fabric_->next_event(event)) break;
    worked = true;
    dispatch(event);
  }
  return worked;
}

bool RdmaTransport::prepare_to_sleep() {
  bool may_sleep = !fabric_->has_events();
  for (Adapter& adapter : adapters_) may_sleep &= adapter.prepare_to_sleep();
  return may_sleep;
}

void RdmaTransport::dispatch(Event& event) {
  // catch_up may destroy an attempt's id, so the target is read first. The target itself stays.
  if (EventTarget* target = event.id != nullptr ? event.id->target : nullptr) {
    target->catch_up();
    return target->handle_event(event);
  }
  if (event.kind == Event::Kind::kAddressChange && event.id == nullptr) {
    for (RdmaListener& listener : listeners_) listener.handle_address_change(event.removed);
    return;
  }
  for (Adapter& adapter : adapters_) {
    if (&adapter.device() != event.device) continue;
    if (event.kind != Event::Kind::kDeviceRemoval) return adapter.handle_queue_pair_error(event);
    return handle_device_removal(adapter, event.words);
  }
  ++context_.counters().ib_stale_event;
}

void RdmaTransport::handle_device_removal(Adapter& adapter, std::string_view words) {
  const auto leaving = adapter.shared_from_this();  // Keeps it until every listener has let go.
  adapter.drain();
  const Text reason = concat("the RDMA device ", adapter.device().name(), " ",
                             words.empty() ? "was removed" : words);
  ++context_.counters().ib_device_removed;
  context_.log().warning(reason, "; messages wait until it is back");
  for (RdmaListener& listener : listeners_) {
    if (listener.adapter() == &adapter) listener.handle_device_lost(reason);
  }
}

}  // namespace librds::rdma
