// The interface that hides librdmacm, and the one source of events. All code above it and verbs.hpp
// takes time and randomness from the Context alone, so a simulator can run it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "rds/base/address.hpp"
#include "transport/rdma/verbs.hpp"

namespace librds::rdma {

class CmId;

// Why a request or a reply was rejected.
inline constexpr int kRejectTimeout = 4;
inline constexpr int kRejectNoListener = 8;
inline constexpr int kRejectStale = 10;
inline constexpr int kRejectConsumer = 28;

struct Event {
  enum class Kind : std::uint8_t {
    // From the connection manager
    kAddressResolved,
    kAddressError,
    kRouteResolved,
    kRouteError,
    kConnectRequest,
    kConnectResponse,
    kEstablished,
    kRejected,
    kConnectError,
    kUnreachable,
    kDisconnected,
    kTimewaitExit,
    kAddressChange,  // Without an id, any address may have moved.
    kDeviceRemoval,  // Without an id, it names the device, which may also just have failed.
    kOther,
    // From a device, without an id
    kQueuePairError,
    // From the transport itself
    kFirstData,
    kTimeout,
  };
  static constexpr std::size_t kKinds = static_cast<std::size_t>(Kind::kTimeout) + 1;

  Bytes private_data() const { return Bytes(data).first(data_size); }

  Kind kind = Kind::kOther;
  int status = 0;                 // A negative errno, or the reason for a reject.
  CmId* id = nullptr;             // For a request, this is the listener's id.
  std::unique_ptr<CmId> request;  // The new id of a request
  const Device* device = nullptr;
  // For kAddressChange without an id: the address that has left its interface, if known.
  std::optional<Address> removed;
  std::uint32_t queue_pair = 0;
  Text words;  // What happened to a device or a queue pair
  std::uint8_t data_size = 0;
  std::array<std::byte, 255> data{};
};

// Such as "ADDR_RESOLVED".
const char* name_of(Event::Kind kind);

class EventTarget {
 public:
  // Precedes each event of the fabric, and handles the completions that came before it.
  virtual void catch_up() {}
  virtual void handle_event(Event& event) = 0;

 protected:
  ~EventTarget() = default;
};

// A connection manager's id. None of its events is delivered once it is destroyed, which also
// withdraws a request or a reply that is still open.
class CmId : Pinned {
 public:
  struct Route {
    Address local;
    Address peer;
    DeviceName device;
    std::uint8_t service_level = 0;
    std::array<std::uint8_t, 16> local_gid{};
    std::array<std::uint8_t, 16> remote_gid{};
  };

  virtual ~CmId() = default;

  // Fails with EADDRINUSE if the port is taken, whoever has it.
  virtual Status listen(const Endpoint& local) = 0;

  virtual Status resolve_address(const Address& local, const Endpoint& peer, Duration limit) = 0;
  virtual Status set_service_type(std::uint8_t tos) = 0;
  // Call it before resolving a route, or before accepting. Zero asks for the default.
  virtual void set_ack_timeout(Duration timeout) = 0;
  virtual Status resolve_route(Duration limit) = 0;
  // In place of resolve_route: takes the path of another id, with a new service level.
  virtual Status copy_route(const CmId& resolved, std::uint8_t service_level) = 0;
  virtual Route route() const = 0;

  // These move the queue pair along too. `prepare` lets it take receives; after `accept` or
  // `establish` it sends, with unlimited receiver-not-ready retries and a short timer for them.
  virtual Status prepare(QueuePair& queue_pair) = 0;
  virtual Status connect(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) = 0;
  virtual Status establish(QueuePair& queue_pair, std::uint8_t retry_count) = 0;
  virtual Status accept(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) = 0;

  virtual void reject(Bytes private_data) = 0;
  // Data has overtaken the peer's confirmation of our reply, which may have been lost.
  virtual void notify_established() = 0;
  // Sends a disconnect request, or the answer to one.
  virtual Status disconnect() = 0;

  // Null for an id whose events no longer matter.
  EventTarget* target = nullptr;
};

struct DevicePort {
  DeviceName device;
  std::uint8_t number = 0;

  friend bool operator==(const DevicePort& a, const DevicePort& b) {
    return a.device == b.device.view() && a.number == b.number;
  }
};

class Fabric : Pinned {
 public:
  virtual ~Fabric() = default;

  // The device port that has the address. Fails with EADDRNOTAVAIL if none has.
  virtual Result<DevicePort> find_port(const Address& address) = 0;
  virtual Result<std::unique_ptr<Device>> open_device(const Address& address) = 0;
  virtual Result<std::unique_ptr<CmId>> create_id() = 0;

  // Returns false if there is no event. It does not throw: a request that there is no memory for is
  // rejected.
  virtual bool next_event(Event& event) = 0;
  // Whether next_event is worth calling. It makes no system call.
  virtual bool has_events() const = 0;
};

}  // namespace librds::rdma
