// Part of <rds/rds.hpp>: what a receive returns.
#ifndef LIBRDS_CPP_MESSAGE_HPP
#define LIBRDS_CPP_MESSAGE_HPP

#include <chrono>
#include <memory>
#include <optional>
#include <rds/cpp/options.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace rds {

inline constexpr std::size_t kMaxMessage = 1 << 20;

struct Completion {
  enum Status { kSuccess, kRemoteError, kCanceled, kDropped, kOtherError };
  std::uint64_t token;
  Status status;
};

struct PeerEvent {
  enum State { kUp = RDS_PEER_UP, kDown = RDS_PEER_DOWN, kRestarted = RDS_PEER_RESTARTED };
  Address peer;  // With port 0
  State state;
};

struct PortEvent {
  enum State { kClosed = RDS_PORT_CLOSED, kBound = RDS_PORT_BOUND };
  Address peer;  // With its port
  State state;
  std::uint32_t dropped;  // This socket's messages that the port has dropped since its last event
};

struct Latency {
  std::chrono::nanoseconds header, reassembly, queued;
};

struct Unacknowledged {
  std::uint64_t bytes;
  std::uint32_t messages;
};

// A datagram, or else notifications that the socket has asked for.
class Message {
 public:
  Address from;               // Empty for notifications
  std::span<std::byte> data;  // In the caller's buffer if there was one, else owned by the message
  std::size_t full_size = 0;
  std::optional<Cookie> cookie;
  std::optional<std::chrono::system_clock::time_point> timestamp;
  std::optional<Latency> latency;

  std::optional<PeerEvent> peer_event;
  std::optional<PortEvent> port_event;
  std::vector<Completion> completions;  // Oldest first
  std::vector<std::uint32_t> released;  // Ids of zero-copy sends; they may come with a datagram.
  std::uint64_t uncongested_ports = 0;  // Bit `port % 64`: a send there may work now.

  bool is_datagram() const { return !from.empty(); }
  bool truncated() const { return full_size > data.size(); }
  std::string_view text() const { return {reinterpret_cast<char*>(data.data()), data.size()}; }

 private:
  friend class Socket;
  std::shared_ptr<std::byte[]> storage_;
};

}  // namespace rds

#endif  // LIBRDS_CPP_MESSAGE_HPP
