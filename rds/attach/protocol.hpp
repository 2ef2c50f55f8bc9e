// What crosses a control connection. A process has one for each address that it is attached to.
// Each Request but kWake gets one Reply with its id, and a Reply with the id 0 is the host's own
// notice. Both ends are on one machine, so the structures are sent as they are.
//
// Any change here, or in the layout of a mailbox or a ledger, needs a new kVersion. Both structures
// begin for ever with the version that they are written in, and the newest that their sender
// speaks. A client begins in its oldest version, and from then on both use the newest that they
// share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "rds/base/log.hpp"
#include "rds/base/terms.hpp"
#include "rds/core/port.hpp"

namespace librds::attach {

inline constexpr std::uint32_t kVersion = 3;

enum class Operation : std::uint32_t {
  kHello,     // Does nothing. A connection that stays open is a lease: it keeps a daemon running.
  kHost,      // Asks a daemon to host `endpoint`.
  kDescribe,  // `number` is an information option. Replies with a file of `value` bytes.
  kYield,     // A daemon asks for the address. Replies with the socket that has its name.
  kInherit,   // Passes the deeds (see deeds.hpp) from an earlier host.

  // Each of these attaches the socket `inode` to this control connection.
  kBind,    // Passes the descriptor's hidden end. Replies with the mailbox.
  kAdopt,   // Passes the application's end. Replies with the mailbox and the hidden end.
  kRejoin,  // Passes the mailbox and the hidden end, from before a fork or a change of host.

  // These concern the socket `inode`. For each, the host first takes what is in its outbox.
  kWake,
  kFlush,
  kUnbind,    // The client cannot use the socket that it has just bound.
  kMaySend,   // To `endpoint`, with `cookie`. Replies with a `permit`.
  kTransfer,  // Sends the record at `place`, after `transfer` on `size` bytes of shadow `number`.
  kTakeTransferNotices,
  kAddShadow,  // Replies with a new shadow (client/shadows.hpp) of `size` bytes, and its number.
  kRegister,   // `size` bytes of shadow `number`, from `offset`.
  kFree,
  kReset,  // The connections to `endpoint` with the TOS `number`
  // Opens a ring (mailbox/ring.hpp) to the port of `endpoint`, with the area `number`, or adds that
  // area to the ring `cookie`. Replies with the receiver's mailbox, and a new ring's id in `value`.
  kOpenRing,

  // Notices.
  kDeeds,  // Passes the deeds. It comes before the reply that attaches the first socket.
  kEnded,  // The host has closed the socket `inode`.
};

// Bits of Request::flags.
inline constexpr std::uint32_t kWillWait = 1 << 0;
inline constexpr std::uint32_t kOnlyIfDaemons = 1 << 1;  // Yield only what a daemon has hosted.
inline constexpr std::uint32_t kFence = 1 << 2;
inline constexpr std::uint32_t kSilent = 1 << 3;
inline constexpr std::uint32_t kUseOnce = 1 << 4;
inline constexpr std::uint32_t kInvalidate = 1 << 5;
inline constexpr std::uint32_t kHasTransport = 1 << 6;  // The transport is in `number`.
inline constexpr std::uint32_t kAllPeers = 1 << 15;

struct Request {
  std::uint32_t version = kVersion;
  std::uint32_t newest_version = kVersion;
  Operation operation = Operation::kHello;
  std::uint32_t flags = 0;
  std::uint32_t number = 0;
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
  std::uint32_t place = 0;
  std::uint64_t id = 0;
  std::uint64_t cookie = 0;
  std::uint64_t inode = 0;
  Terms terms;              // The client's
  std::uint64_t token = 0;  // What the client writes to a mailbox while it has the mutex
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

// The host's permission for a client to send to one peer without asking before each message.
struct Permit {
  std::int64_t bytes = 0;  // What is left of RDS_PEER_SNDBUF
  // While the ledger's `congestion_changes` equals this, `port` is not congested at the peer. With
  // `covers_all_ports`, no other port is either.
  std::uint64_t congestion_changes = 0;
  std::uint32_t port = 0;
  std::uint32_t covers_all_ports = 0;
};

struct Reply {
  std::uint32_t version = kVersion;
  std::uint32_t newest_version = kVersion;
  Operation operation = Operation::kHello;
  std::int32_t error = 0;
  std::uint64_t id = 0;
  std::uint64_t inode = 0;
  std::uint64_t host = 0;  // Tells one hosting process from another.
  std::uint64_t value = 0;
  std::uint64_t receiver = 0;  // The inode of the socket that a new ring leads to
  Permit permit;
  std::uint32_t count = 0;
  std::uint32_t transport = 0;
  Endpoint local;
  std::array<TransferNotice, 32> notices{};  // The tokens are numbers of shadows.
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
  clear_gap(reply.local.port, &reply.notices);
  for (TransferNotice& notice : reply.notices) clear_gap(notice.status, &notice + 1);
}

inline void set_transport(Request& request, TransportKind transport) {
  request.flags |= kHasTransport;
  request.number = static_cast<std::uint32_t>(transport);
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

inline Status changing_host() { return {EAGAIN, "the address is changing its host; try again"}; }
inline Status bad_request() { return {EPROTO, "the host did not understand the request"}; }

}  // namespace librds::attach
