// What the core needs from a transport: to move frames in bursts, and to report up and down.
//
// The core calls `connect`, `disconnect` and `transmit` only from Context::flush and from timers,
// never from inside a call that a transport made. So a transport may call the connection from
// anywhere, those three included, and is not re-entered.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "rds/base/status.hpp"
#include "rds/base/types.hpp"
#include "rds/core/errand.hpp"

namespace librds {

class Connection;
class Node;

// The values of SO_RDS_TRANSPORT.
enum class TransportKind : std::uint8_t { kRdma = 0, kTcp = 2, kLoop = 3 };

// "rdma", "tcp" or "loop".
const char* name_of(TransportKind kind);

// Whether a socket that is bound on this transport can use regions, transfers and atomics.
constexpr bool has_one_sided_operations(TransportKind kind) { return kind == TransportKind::kRdma; }

// What a link shows in the information options.
struct LinkInfo {
  // RDMA
  std::uint16_t version = 0;
  std::uint8_t service_level = 0;
  std::array<std::uint8_t, 16> local_gid{};
  std::array<std::uint8_t, 16> remote_gid{};
  std::uint32_t max_send_wr = 0;
  std::uint32_t max_recv_wr = 0;
  std::uint32_t max_send_sge = 0;
  // TCP; the ports are 0 while there is no stream.
  std::uint16_t local_port = 0;
  std::uint16_t remote_port = 0;
  std::uint64_t header_bytes_due = 0;
  std::uint64_t payload_bytes_due = 0;
  std::uint32_t bytes_written = 0;
  std::uint32_t bytes_acknowledged = 0;
  // TLS; both are empty on a plain link.
  std::string cipher;
  std::string peer_identity;
};

// How one link differs from another, in all that the protocol has to know. It never changes.
struct LinkTraits {
  // False if only the peer can open the link, so that calling is useless with nothing to send.
  bool opens_link = true;
  // A kernel at the other end sends no acks, expects probes, and calls only once for each send.
  bool kernels_use_probes = false;
  // The link ends by itself when the peer's machine has died. Otherwise only a send shows that.
  bool has_keepalive = true;
  // Several small frames can share one unit of the transport, if the peer agrees.
  bool packs_frames = false;
  // As in the kernel, RDS_CONG_MONITOR reports which ports were freed, and not just that some were.
  bool names_freed_ports = false;
  // NAT can change the addresses on the way, with nothing but RDS to notice it.
  bool may_pass_nat = false;
  // A peer's link finds its way to the further path that it is for.
  bool has_paths = false;
};

// A transport's half of one connection. It lives as long as the connection, through any number of
// streams or queue pairs. Destroying it releases them without calling the connection.
class Link : Pinned {
 public:
  virtual ~Link() = default;

  // Starts one attempt; the connection is down. It ends in handle_link_up or handle_link_down.
  virtual void connect() = 0;
  // Ends the attempt or the stream, and calls handle_link_down, now or once it has drained.
  virtual void disconnect() = 0;
  // Takes frames from Connection::poll_frame until there are none or it has no room. When room
  // returns it calls Connection::request_transmit.
  virtual void transmit() = 0;
  // Has the next round read from the link, without asking whether anything has come. False if the
  // link gains nothing from that.
  virtual bool expect_input() { return false; }

  // Stops or resumes handing frames in. Returns false if the link cannot pause; the connection then
  // discards data unacknowledged, and has it sent again later. Must not call the connection.
  virtual bool pause_receiving(bool /*paused*/) { return false; }
  // The highest sequence number sent on this stream whose last byte TCP has acknowledged, or a
  // lower one. The last resort against a kernel that answers no pings.
  virtual std::uint64_t sequence_reached_peer() { return 0; }
  virtual LinkTraits traits() const = 0;
  virtual LinkInfo info() const { return {}; }
};

// Peers can reach the registered bytes until this is destroyed.
class Registration : Pinned {
 public:
  virtual ~Registration() = default;
  virtual std::uint32_t key() const = 0;
};

// Accepts peers for one node until it is destroyed, which is after all the node's links.
class Listener : Pinned {
 public:
  virtual ~Listener() = default;

  virtual std::unique_ptr<Link> make_link(Connection& connection) = 0;
  // Refuses callers outright until the node has links again. It matters where a caller takes the
  // system's acceptance of its bytes for their delivery.
  virtual void turn_callers_away() {}
  // Peers address the first byte as `offset`, which is its offset within its page.
  virtual Result<std::unique_ptr<Registration>> register_memory(MutableBytes /*memory*/,
                                                                std::uint32_t /*offset*/) {
    return Status(EOPNOTSUPP, "this transport cannot register memory");
  }
};

class Transport : Pinned {
 public:
  virtual ~Transport() = default;

  // EADDRNOTAVAIL means that the node's address is not one of this transport's, and nothing else.
  virtual Result<std::unique_ptr<Listener>> listen(Node& node) = 0;
  // Follows each round of Link::transmit calls, so that they can share system calls.
  virtual void finish_transmit() {}
  // While this is on, rounds and flushes leave what system calls they can to `take_errand`.
  virtual void leave_errands(bool /*leaves*/) {}
  virtual bool has_errands() const { return false; }
  // Prefers the work of that path. Null if there is none, or no memory: a round and a flush with
  // `leave_errands` off then do what is left.
  virtual Errand* take_errand(std::uint8_t /*path*/) { return nullptr; }
  // When the certificate that it shows to peers ends, in seconds since 1970. 0 without one.
  virtual std::int64_t certificate_expiry() const { return 0; }
};

}  // namespace librds
