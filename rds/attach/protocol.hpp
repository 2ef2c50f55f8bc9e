// What crosses a control connection: one Request at a time from the client, each answered by one
// Reply, but for kWake. Both ends are on one machine, so the structures are sent as they are.
//
// Any change here or in channel_layout.hpp needs a new kVersion. The first field of both structures
// stays the version for ever, so that a mismatch can always be told.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "rds/base/log.hpp"
#include "rds/core/port.hpp"

namespace librds::attach {

inline constexpr std::uint32_t kVersion = 2;

enum class Operation : std::uint32_t {
  // Before the connection has a socket.
  kHello,     // Does nothing. A connection that stays open is a lease on a daemon.
  kHost,      // Asks a daemon to host `endpoint`.
  kDescribe,  // `number` is an information option. Replies with a file of `value` bytes.
  kBind,      // Passes the descriptor's hidden end. Replies with the channel's memory.
  kAdopt,     // Passes the application's end. Replies with the memory and the hidden end.

  // About the connection's socket. Each first takes what is in the send ring.
  kWake,
  kFlush,
  kRepair,  // Another process that shares the socket has died in a call.
  kUnbind,  // The client cannot use the socket that it has just bound.
  kConfigure,
  kConnect,
  kSend,  // The record lies just past the ring's head. `cookie` and `transfer` go with it.
  kCancel,
  kUnacked,
  kPull,  // Moves one message into the receive ring of a socket that the host uses too.
  kTakeTransferNotices,
  kTakeZerocopyCookies,  // At most `number`.
  kTakeCongestionMask,
  kAddShadow,  // `size` bytes that stand in for the client's own. Replies with them and their
               // number.
  kRegister,   // `size` bytes of shadow `number`, from `offset`.
  kFree,
};

// Bits of Request::flags.
inline constexpr std::uint32_t kWillWait = 1 << 0;
inline constexpr std::uint32_t kHasTransfer = 1 << 1;  // On `size` bytes of shadow `number`.
inline constexpr std::uint32_t kFence = 1 << 2;
inline constexpr std::uint32_t kSilent = 1 << 3;
inline constexpr std::uint32_t kUseOnce = 1 << 4;
inline constexpr std::uint32_t kInvalidate = 1 << 5;
inline constexpr std::uint32_t kHasTransport = 1 << 6;  // It is in `number`.

struct Request {
  std::uint32_t version = kVersion;
  Operation operation = Operation::kHello;
  std::uint32_t flags = 0;
  std::uint32_t number = 0;
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
  std::uint64_t cookie = 0;
  std::uint64_t inode = 0;
  std::uint64_t allow = 0;  // The client's allow_digest(), with kHost, kBind and kAdopt.
  Endpoint endpoint;
  PortOptions options;
  struct {
    std::uint32_t kind = 0;
    std::uint32_t key = 0;
    std::uint64_t remote_address = 0;
    std::uint64_t compare_or_add = 0;
    std::uint64_t swap = 0;
  } transfer;
};

struct Reply {
  std::uint32_t version = kVersion;
  std::int32_t error = 0;
  std::uint64_t host = 0;     // Tells one hosting process from another.
  std::uint64_t session = 0;  // Tells one of its connections from another; never 0.
  std::uint64_t value = 0;
  std::uint32_t count = 0;
  TransportKind transport = TransportKind::kTcp;
  Endpoint local;
  Endpoint connected;
  PortOptions options;
  std::array<TransferNotice, 32> notices{};  // The tokens are numbers of shadows.
  std::array<std::uint32_t, 8> cookies{};
  std::array<char, 384> text{};
};

// Comes unasked on a lease, from a transient daemon.
struct LogLine {
  LogLevel level = LogLevel::kOff;
  std::array<char, 511> text{};
};

static_assert(std::is_trivially_copyable_v<Request> && std::is_trivially_copyable_v<Reply>);

// Zeroes the bytes from the end of `field` up to `next`.
inline void clear_gap(auto& field, void* next) {
  std::fill(reinterpret_cast<std::byte*>(&field + 1), static_cast<std::byte*>(next), std::byte{});
}

// Padding would carry bytes of this process's stack to another.
inline void clear_padding(Request& request) { clear_gap(request.endpoint.port, &request.options); }

inline void clear_padding(Reply& reply) {
  clear_gap(reply.transport, &reply.local);
  clear_gap(reply.local.port, &reply.connected);
  clear_gap(reply.connected.port, &reply.options);
  for (TransferNotice& notice : reply.notices) clear_gap(notice.status, &notice + 1);
}

inline bool is_answered_with_descriptors(Operation operation) {
  return operation == Operation::kDescribe || operation == Operation::kBind ||
         operation == Operation::kAdopt || operation == Operation::kAddShadow;
}

inline std::optional<TransportKind> wanted_transport(const Request& request) {
  if ((request.flags & kHasTransport) == 0) return std::nullopt;
  return request.number == 0 ? TransportKind::kRdma : TransportKind::kTcp;
}

// Nothing if the bytes are no address that a socket could bind or send to.
inline std::optional<Address> checked(const Address& untrusted) {
  const Address address = Address::from(untrusted.ipv6(), untrusted.scope);
  return address.is_unicast() ? std::optional(address) : std::nullopt;
}

}  // namespace librds::attach
