#include "tests/rdma/raw_peer.hpp"

#include <algorithm>

namespace librds::rdma {
namespace {

constexpr std::size_t kRawBuffers = 32;  // In each direction
constexpr std::size_t kRawBufferSize = 2 * kMaxSendSize;

}  // namespace

RawPeer::RawPeer(Cluster& cluster, Process& replaced)
    : cluster_(cluster),
      address_(replaced.address()),
      memory_(2 * kRawBuffers * kRawBufferSize),
      fabric_(replaced.host.make_fabric()),
      device_(std::move(*fabric_->open_device(address_))),
      region_(std::move(*device_->register_memory(memory_, MemoryRegion::Access::kLocalWrite, 0))),
      listener_(std::move(*fabric_->create_id())) {
  EXPECT_TRUE(listener_->listen({address_, service_port(address_)}).ok());
  cluster.add(*this);
}

bool RawPeer::drive() {
  if (!listener_) return false;
  for (Event event; fabric_->next_event(event);) {
    events_.push_back(std::exchange(event, {}));
  }
  for (Completion done; completions_ && completions_->poll({&done, 1}) == 1;) {
    if (done.outcome != Completion::Outcome::kSuccess) continue;
    const auto first = memory_.begin() + done.id * kRawBufferSize;
    received.emplace_back(first, first + done.length);
    post_receive(done.id);
  }
  return false;
}

bool RawPeer::has_seen(Event::Kind kind) const {
  return std::ranges::find(events_, kind, &Event::kind) != events_.end();
}

Event RawPeer::await(std::initializer_list<Event::Kind> kinds) {
  const auto find = [&] { return std::ranges::find_first_of(events_, kinds, {}, &Event::kind); };
  if (!cluster_.run_until([&] { return find() != events_.end(); }, 60s)) {
    throw std::runtime_error(concat("the raw peer never got ", name_of(*kinds.begin())));
  }
  Event event = std::move(*find());
  events_.erase(find());
  return event;
}

void RawPeer::post_receive(std::size_t index) {
  const ReceiveRequest request{index,
                               MutableBytes(memory_).subspan(index * kRawBufferSize, kMaxSendSize),
                               region_->local_key()};
  queue_pair_->post_receives({&request, 1});
}

void RawPeer::make_queue_pair() {
  queue_pair_.reset();
  completions_ = std::move(*device_->create_completion_queue(4096));
  queue_pair_ =
      std::move(*device_->create_queue_pair({completions_.get(), nullptr, 2048, kRawBuffers}));
  EXPECT_TRUE(id_->prepare(*queue_pair_).ok());
  for (std::size_t index = 0; index < kRawBuffers; ++index) post_receive(index);
}

ConnectData RawPeer::await_request() {
  Event event = await({Event::Kind::kConnectRequest});
  id_ = std::move(event.request);
  return decode_connect_data(event.private_data(), address_.is_ipv4());
}

void RawPeer::accept(std::uint16_t version) {
  make_queue_pair();
  const auto reply = encode(make_connect_data(address_, id_->route().peer, version, 0));
  EXPECT_TRUE(id_->accept(*queue_pair_, reply.bytes(), 1).ok());
}

Event RawPeer::request(const Address& peer, const ConnectData& data) {
  id_ = std::move(*fabric_->create_id());
  EXPECT_TRUE(id_->resolve_address(address_, {peer, service_port(peer)}, 1s).ok());
  make_queue_pair();
  EXPECT_TRUE(id_->connect(*queue_pair_, encode(data).bytes(), 1).ok());
  return await({Event::Kind::kConnectResponse, Event::Kind::kRejected});
}

void RawPeer::establish() { EXPECT_TRUE(id_->establish(*queue_pair_, 1).ok()); }

void RawPeer::hang_up() {
  id_.reset();
  queue_pair_.reset();
  completions_.reset();
  events_.clear();
}

void RawPeer::leave() {
  hang_up();
  listener_.reset();
}

void RawPeer::send(Bytes bytes) {
  const std::size_t index = kRawBuffers + next_send_buffer_++ % kRawBuffers;
  const MutableBytes buffer = MutableBytes(memory_).subspan(index * kRawBufferSize, bytes.size());
  std::ranges::copy(bytes, buffer.begin());
  const WorkRequest request{.local = buffer, .local_key = region_->local_key()};
  queue_pair_->post_sends({&request, 1});
  cluster_.run_for(100us);
}

void RawPeer::send(const wire::Header& header, Bytes payload) {
  std::vector<std::byte> bytes(wire::kHeaderSize);
  wire::encode(header, MutableBytes(bytes).first<wire::kHeaderSize>());
  wire::add_checksum(MutableBytes(bytes).first<wire::kHeaderSize>());
  bytes.insert(bytes.end(), payload.begin(), payload.end());
  send(bytes);
}

void RawPeer::send_map() {
  std::vector<std::byte> bits(wire::kCongestionMapSize);
  const wire::Header header{.length = wire::kCongestionMapSize, .flags = wire::kCongestionMap};
  send(header, Bytes(bits).first(kFragmentSize));
  send(header, Bytes(bits).last(kFragmentSize));
}

}  // namespace librds::rdma
