#include "tests/rdma/fake/cm.hpp"

#include <algorithm>

#include "tests/rdma/fake/verbs.hpp"
#include "tests/support/whose_code.hpp"

namespace librds::rdma::fake {
namespace {

constexpr std::chrono::seconds kCmTimeout{76};
constexpr std::chrono::seconds kTimewait{1};
// The CM reports the size of its field, whatever was put in it.
constexpr std::size_t kRequestField = 56;
constexpr std::size_t kReplyField = 196;
constexpr std::size_t kRejectField = 148;

std::vector<std::byte> padded(Bytes data, std::size_t size) {
  std::vector<std::byte> field(data.begin(), data.end());
  field.resize(size);
  return field;
}

Event event_with(Event::Kind kind, int status, CmId& id, Bytes private_data) {
  Event event{kind, status, &id};
  event.data_size = static_cast<std::uint8_t>(private_data.size());
  std::ranges::copy(private_data, event.data.begin());
  return event;
}

}  // namespace

FakeId::FakeId(Host& host) : host_(host), serial_(host.network().next_serial()) {
  route_.local = host.address();
  route_.device = kDeviceName;
  host_.ids_.emplace(serial_, this);
  ++host_.resources.ids;
}

FakeId::~FakeId() {
  const test::TestCode test_code;
  switch (state_) {
    case State::kRequestSent: send(Message::Kind::kReject, {}, kRejectTimeout); break;
    case State::kRequestReceived:
    case State::kReplySent:
    case State::kReplyReceived: send(Message::Kind::kReject, {}, kRejectConsumer); break;
    case State::kEstablished: send(Message::Kind::kDisconnect); break;
    case State::kDisconnectReceived: send(Message::Kind::kDisconnectReply); break;
    default: break;
  }
  host_.ids_.erase(serial_);
  --host_.resources.ids;
  host_.discard_events([this](const Event& event) { return event.id == this; });
}

void FakeId::raise(Event::Kind kind, int status, Bytes private_data) {
  host_.queue_event(event_with(kind, status, *this, private_data), last_event_);
}

void FakeId::handle_device_removal() {
  if (state_ != State::kRequestReceived) raise(Event::Kind::kDeviceRemoval);
  state_ = State::kOver;
}

void FakeId::after(Duration delay, std::function<void(FakeId&)> action) {
  Network& network = host_.network();
  network.at(network.now() + delay, [&host = host_, serial = serial_, action = std::move(action)] {
    if (const auto found = host.ids_.find(serial); found != host.ids_.end()) action(*found->second);
  });
}

Status FakeId::begin(Call call, State needed, const std::string& detail) {
  if (Status status = host_.attempt(call, detail); !status.ok()) return status;
  if (!host_.has_device()) return {ENODEV, concat(name_of(call), ": there is no device")};
  if (state_ != needed) return {EINVAL, concat(name_of(call), ": the id is in another state")};
  return {};
}

Status FakeId::listen(const Endpoint& /*local*/) {
  const test::TestCode test_code;
  if (Status status = begin(Call::kListen, State::kIdle); !status.ok()) return status;
  if (host_.port_is_taken || host_.listening_id() != nullptr) return {EADDRINUSE, "it is taken"};
  state_ = State::kListening;
  port_ = host_.port_;
  return {};
}

void FakeId::resolve(Event::Kind success, Event::Kind failure, bool is_possible, Duration limit) {
  if (host_.faults.never_resolves) return;
  if (!is_possible) return after(limit, [=](FakeId& id) { id.raise(failure, -ETIMEDOUT); });
  if (host_.network().chance(host_.faults.resolve_error_chance))
    return raise(failure, -EHOSTUNREACH);
  raise(success);
}

Status FakeId::resolve_address(const Address& /*local*/, const Endpoint& peer, Duration limit) {
  const test::TestCode test_code;
  Status status = begin(Call::kResolveAddress, State::kIdle, peer.to_string());
  if (!status.ok()) return status;
  route_.peer = peer.address;
  resolve(Event::Kind::kAddressResolved, Event::Kind::kAddressError,
          host_.network().find_host(peer.address) != nullptr, limit);
  return {};
}

Status FakeId::set_service_type(std::uint8_t tos) {
  const test::TestCode test_code;
  return begin(Call::kSetServiceType, State::kIdle, concat(tos));
}

Status FakeId::resolve_route(Duration limit) {
  const test::TestCode test_code;
  if (Status status = begin(Call::kResolveRoute, State::kIdle); !status.ok()) return status;
  route_.service_level = host_.service_level;
  resolve(Event::Kind::kRouteResolved, Event::Kind::kRouteError, true, limit);
  return {};
}

Status FakeId::copy_route(const CmId& resolved, std::uint8_t service_level) {
  const test::TestCode test_code;
  Status status = begin(Call::kCopyRoute, State::kIdle, concat(service_level));
  if (!status.ok()) return status;
  if (&resolved == this) host_.network().violation("an id was given its own route");
  route_ = resolved.route();
  route_.service_level = service_level;
  resolve(Event::Kind::kRouteResolved, Event::Kind::kRouteError, true, {});
  return {};
}

Status FakeId::prepare(QueuePair& queue_pair) {
  const test::TestCode test_code;
  own_queue_pair_ = static_cast<FakeQueuePair&>(queue_pair).serial();
  return host_.attempt(Call::kPrepare);
}

Status FakeId::connect(QueuePair& /*queue_pair*/, Bytes private_data, std::uint8_t retry_count) {
  const test::TestCode test_code;
  Status status = begin(Call::kConnect, State::kIdle, concat(retry_count));
  if (!status.ok()) return status;
  state_ = State::kRequestSent;
  send(Message::Kind::kRequest, private_data);
  after(kCmTimeout, [](FakeId& id) {
    if (id.state_ == State::kRequestSent) id.finish(Event::Kind::kUnreachable, -ETIMEDOUT);
  });
  return {};
}

void FakeId::make_ready(QueuePair& queue_pair, std::uint8_t retry_count) {
  static_cast<FakeQueuePair&>(queue_pair)
      .connect(host_.network().find_host(route_.peer), peer_queue_pair_, retry_count, ack_timeout_);
}

Status FakeId::establish(QueuePair& queue_pair, std::uint8_t retry_count) {
  const test::TestCode test_code;
  if (Status status = begin(Call::kEstablish, State::kReplyReceived); !status.ok()) return status;
  make_ready(queue_pair, retry_count);
  state_ = State::kEstablished;
  send(Message::Kind::kReady);
  return {};
}

Status FakeId::accept(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) {
  const test::TestCode test_code;
  if (Status status = begin(Call::kAccept, State::kRequestReceived); !status.ok()) return status;
  make_ready(queue_pair, retry_count);
  state_ = State::kReplySent;
  send(Message::Kind::kReply, private_data);
  return {};
}

void FakeId::reject(Bytes private_data) {
  const test::TestCode test_code;
  if (host_.trace) host_.trace("reject");
  // A kernel reads the value in its own byte order, and one above 1 leaves it connecting for ever.
  const auto is_all = [&](std::byte each) {
    return std::ranges::all_of(private_data, [&](std::byte byte) { return byte == each; });
  };
  if (!is_all(std::byte{0}) && !is_all(std::byte{0xff})) {
    host_.network().violation("a reject could wedge a kernel");
  }
  if (state_ != State::kRequestReceived) return;
  send(Message::Kind::kReject, private_data, kRejectConsumer);
  state_ = State::kOver;
}

void FakeId::notify_established() {
  const test::TestCode test_code;
  if (host_.trace) host_.trace("notify_established");
  receive({Message::Kind::kReady});
}

Status FakeId::disconnect() {
  const test::TestCode test_code;
  if (Status status = host_.attempt(Call::kDisconnect); !status.ok()) return status;
  if (state_ == State::kDisconnectReceived) {
    send(Message::Kind::kDisconnectReply);
    state_ = State::kOver;
    after(kTimewait, [](FakeId& id) { id.raise(Event::Kind::kTimewaitExit); });
    return {};
  }
  if (state_ != State::kEstablished) return {EINVAL, "disconnect: the id is not connected"};
  state_ = State::kDisconnectSent;
  send(Message::Kind::kDisconnect);
  after(kCmTimeout, [](FakeId& id) {
    if (id.state_ == State::kDisconnectSent) id.finish(Event::Kind::kDisconnected, -ETIMEDOUT);
  });
  return {};
}

void FakeId::finish(Event::Kind kind, int status, Bytes private_data) {
  state_ = State::kOver;
  raise(kind, status, private_data);
  if (kind != Event::Kind::kDisconnected) return;
  after(kTimewait, [](FakeId& id) { id.raise(Event::Kind::kTimewaitExit); });
}

void FakeId::send(Message::Kind kind, Bytes data, int reason) {
  send(host_, route_.peer,
       {kind,
        {data.begin(), data.end()},
        reason,
        own_queue_pair_,
        serial_,
        peer_serial_,
        route_.service_level});
}

void FakeId::send(Host& from, const Address& to, Message message) {
  Network& network = from.network();
  Host* target = network.find_host(to);
  if (target == nullptr || !network.passes(from, *target)) return;
  if (network.chance(from.faults.cm_loss_chance)) return;
  network.at(network.now() + network.latency, [&from, target, message = std::move(message)] {
    if (target->has_device()) deliver(from, *target, message);
  });
}

void FakeId::deliver(Host& from, Host& to, const Message& message) {
  if (message.kind == Message::Kind::kRequest) return deliver_request(from, to, message);
  if (message.kind == Message::Kind::kDisconnect && to.faults.ignores_disconnects) return;
  for (const auto& [serial, id] : to.ids_) {
    // Whoever withdraws a request does not know the other id yet.
    if (message.to != 0 ? serial == message.to : id->peer_serial_ == message.from) {
      return id->receive(message);
    }
  }
  if (message.kind == Message::Kind::kDisconnect) {
    send(to, from.address(), {.kind = Message::Kind::kDisconnectReply, .to = message.from});
  }
}

void FakeId::deliver_request(Host& from, Host& to, const Message& message) {
  auto* listener = static_cast<FakeId*>(to.listening_id());
  if (listener == nullptr) {
    return send(to, from.address(),
                {.kind = Message::Kind::kReject, .reason = kRejectNoListener, .to = message.from});
  }
  auto id = std::make_unique<FakeId>(to);
  id->state_ = State::kRequestReceived;
  id->route_.peer = from.address();
  id->route_.service_level = message.service_level;
  id->peer_serial_ = message.from;
  id->peer_queue_pair_ = message.queue_pair;
  Time& earliest = id->last_event_;
  Event event =
      event_with(Event::Kind::kConnectRequest, 0, *listener, padded(message.data, kRequestField));
  event.request = std::move(id);
  to.queue_event(std::move(event), earliest);
}

void FakeId::receive(const Message& message) {
  switch (message.kind) {
    case Message::Kind::kRequest: return;
    case Message::Kind::kReply:
      if (state_ != State::kRequestSent) return;
      state_ = State::kReplyReceived;
      peer_serial_ = message.from;
      peer_queue_pair_ = message.queue_pair;
      return raise(Event::Kind::kConnectResponse, 0, padded(message.data, kReplyField));
    case Message::Kind::kReady:
      if (state_ != State::kReplySent) return;
      state_ = State::kEstablished;
      return raise(Event::Kind::kEstablished);
    case Message::Kind::kReject:
      // An id that has not been accepted gets no events; its accept fails.
      if (state_ == State::kRequestReceived) state_ = State::kOver;
      if (state_ == State::kOver) return;
      return finish(Event::Kind::kRejected, message.reason, padded(message.data, kRejectField));
    case Message::Kind::kDisconnect:
      if (state_ == State::kOver) return send(Message::Kind::kDisconnectReply);
      state_ = State::kDisconnectReceived;
      return raise(Event::Kind::kDisconnected);
    case Message::Kind::kDisconnectReply:
      if (state_ == State::kDisconnectSent) finish(Event::Kind::kDisconnected, 0);
  }
}

}  // namespace librds::rdma::fake
