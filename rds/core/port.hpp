// The boundary between the socket calls and a node: what they pass to a bound port and get back.
// The port is a core Socket in this process, or the mailbox through which any process uses one.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "rds/base/address.hpp"
#include "rds/base/status.hpp"
#include "rds/core/message.hpp"
#include "rds/core/transfer.hpp"
#include "rds/core/transport.hpp"

namespace librds {

// Half of the kernel's default net.core.wmem_default and rmem_default.
inline constexpr std::uint32_t kDefaultBufferLimit = 106496;

struct PortOptions {
  std::uint32_t send_limit = kDefaultBufferLimit;
  std::uint32_t receive_limit = kDefaultBufferLimit;
  std::uint32_t peer_send_limit = 0;  // 0 is off.
  std::uint32_t peer_timeout_ms = 0;  // 0 is no peer events.
  std::uint32_t linger_ms = 0;
  std::uint8_t tos = 0;
  // Not bool, because an attached process could write any value.
  std::uint8_t monitors_congestion = 0;
  std::uint8_t reports_errors = 0;
  std::uint8_t stamps_messages = 0;
  std::uint16_t watches_ports = 0;
  std::uint8_t may_fall_back = 0;  // Neither the program nor RDS_TRANSPORT chose the transport.
  std::uint8_t owns_path = 0;
};

struct BindRequest {
  Endpoint local;
  std::optional<TransportKind> transport;  // From SO_RDS_TRANSPORT
  PortOptions options;
};

struct Outgoing {
  Endpoint to;
  std::span<const iovec> pieces;
  std::uint32_t length = 0;
  std::uint64_t rdma_cookie = 0;
  std::optional<std::uint32_t> zerocopy_cookie;
  const Transfer* transfer = nullptr;
  bool may_borrow = false;  // The bytes stay unchanged until the message is done.
  bool will_wait = false;   // A refusal is not shown to the application.
  bool wants_ack = false;
  std::uint32_t place = 0;  // Where a message from a mailbox lies.

  bool has_one_sided_operation() const {
    return transfer != nullptr && transfer->kind != Transfer::Kind::kNone;
  }
  void copy_to(std::byte* destination) const {
    for (const iovec& piece : pieces) {
      destination =
          copy_bytes({static_cast<const std::byte*>(piece.iov_base), piece.iov_len}, destination);
    }
  }
};

// GCC clears anything larger with a string instruction, which is slow to start.
static_assert(sizeof(Outgoing) <= 80);

// The first thing in a port's receive queue. The payload is valid until it is consumed.
struct Incoming {
  Endpoint from;
  Bytes payload;
  std::uint64_t rdma_cookie = 0;
  std::uint32_t rdma_key = 0;               // The key that a transfer used just before, or 0.
  PeerEvent peer_event = PeerEvent::kNone;  // In place of a datagram.
  bool is_stamped = false;
  Time arrived;
  Duration reassembly{};
};

struct TransferNotice {
  std::uint64_t token = 0;
  TransferStatus status = TransferStatus::kSuccess;
};

struct RegionRequest {
  MutableBytes memory;
  bool use_once = false;
  bool invalidate = false;  // When it is freed, its key is revoked at once.
  // If set, it is told of the bytes that a librds peer says it has written.
  std::function<void(std::size_t offset, std::size_t size)> on_write;
};

struct Unacked {
  std::uint64_t bytes = 0;
  std::uint32_t messages = 0;
};

// What a receive would find, apart from the queue.
struct alignas(4) Notices {
  bool transfers = false;
  bool congestion = false;
  bool zerocopy = false;
  bool unused = false;  // With three bytes, GCC would return the structure through memory.
};

struct Readiness {
  bool readable = false;
  bool writable = false;
  bool congestion_lifted = false;  // Readable for no other reason than that a send may now work.
  bool failed = false;
};

inline Status send_buffer_full() {
  return {EAGAIN, "the send buffer is full of unacknowledged messages"};
}

// Moves the oldest items into `into`, and returns how many.
template <typename Item>
std::size_t take_oldest(auto& from, std::span<Item> into) {
  const std::size_t count = std::min(from.size(), into.size());
  for (Item& item : into.first(count)) {
    item = from.front();
    from.pop_front();
  }
  return count;
}

// No call waits for a peer. EAGAIN and ENOBUFS mean: try again after the port has changed.
class Port {
 public:
  virtual ~Port() = default;

  virtual Endpoint local() const = 0;
  virtual TransportKind transport() const = 0;
  virtual Status configure(const PortOptions& options) = 0;
  virtual Readiness readiness() const = 0;
  virtual bool take_congestion_lifted() = 0;

  virtual Status send(const Outgoing& outgoing) = 0;
  // What `send` would say, without sending.
  virtual Status check_send(const Outgoing& outgoing) = 0;
  virtual Status cancel(const Endpoint& to) = 0;
  virtual Result<Unacked> unacked(const Address& peer) = 0;
  // Breaks the node's connections to the peer with that TOS, or without a peer all of them.
  virtual Status reset_connections(const std::optional<Address>& peer, std::uint8_t tos) = 0;

  // Has the next round read the link on which what a caller waits for is likely to come, and
  // returns that link's path.
  enum class Awaited : std::uint8_t { kMessage, kRoomToSend };
  virtual std::optional<std::uint8_t> expect_input(Awaited /*awaited*/) { return std::nullopt; }

  // False if the queue is empty.
  virtual bool peek(Incoming& first) = 0;
  virtual void consume() = 0;
  // The payload bytes of all queued messages. It is asked between `peek` and `consume`.
  virtual std::uint64_t unread_bytes() = 0;
  virtual Notices notices() = 0;
  // Each returns how many it took, oldest first.
  virtual std::size_t take_transfer_notices(std::span<TransferNotice> into) = 0;
  virtual std::size_t take_zerocopy_cookies(std::span<std::uint32_t> into) = 0;
  virtual std::uint64_t take_congestion_mask() = 0;

  // Returns the cookie. Freeing cookie 0 revokes every key that is waiting out its grace period.
  virtual Result<std::uint64_t> register_region(const RegionRequest& request) = 0;
  virtual Status free_region(std::uint64_t cookie, bool invalidate) = 0;
};

}  // namespace librds
