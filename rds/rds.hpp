// librds for C++20: a header-only layer over <rds/rds.h>. See rds-api(7).
//
// A failure throws std::system_error, which carries the errno and the words of rds_last_error().
// Sending and receiving, where failure is routine, also have forms that set a std::error_code.
#ifndef LIBRDS_RDS_HPP
#define LIBRDS_RDS_HPP

#if __cplusplus < 202002L
#error "<rds/rds.hpp> needs C++20: compile with -std=c++20, or use <rds/rds.h>"
#endif

#include <rds/rds.h>

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <climits>
#include <compare>
#include <cstring>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

namespace rds {

inline constexpr std::size_t kMaxMessage = 1 << 20;

// This thread's last failure in words, with the remedy.
inline std::string last_error() { return rds_last_error(); }

namespace detail {

inline std::error_code error_of(long result) {
  return result < 0 ? std::error_code(errno, std::generic_category()) : std::error_code();
}
inline void check(std::error_code error) {
  if (error) throw std::system_error(error, rds_last_error());
}
inline void check(long result) { check(error_of(result)); }

// So that a value too large for an option never wraps to a small one.
template <typename Number>
int saturate(Number number) {
  if (std::in_range<int>(number)) return static_cast<int>(number);
  return number > 0 ? INT_MAX : INT_MIN;
}

template <typename Range>
using Element = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

}  // namespace detail

// An IPv4 or IPv6 address and an RDS port. The default one is empty.
class Address {
 public:
  Address() = default;
  // `host` is numeric, such as "10.0.0.1", "fd00::1" or "fe80::1%eth0".
  Address(std::string_view host, std::uint16_t port) : port_(port) {
    const std::string ip(host.substr(0, host.find('%')));
    if (inet_pton(AF_INET, ip.c_str(), &ip_[12]) == 1) {
      ip_[10] = ip_[11] = 0xff;
    } else if (inet_pton(AF_INET6, ip.c_str(), ip_.data()) != 1) {
      refuse(host, "is not a numeric IPv4 or IPv6 address");
    }
    if (ip.size() == host.size()) return;
    const std::string scope(host.substr(ip.size() + 1));
    const char* end = scope.data() + scope.size();
    if (std::from_chars(scope.data(), end, scope_).ptr != end)
      scope_ = if_nametoindex(scope.c_str());
    if (scope_ == 0 || is_ipv4()) refuse(host, "is not an IPv6 address on a known interface");
  }
  // As in the information records, where IPv4 is mapped.
  explicit Address(const in6_addr& ip, std::uint16_t port = 0, std::uint32_t scope = 0)
      : scope_(scope), port_(port) {
    std::memcpy(ip_.data(), &ip, sizeof ip);
  }
  explicit Address(const rds_peer_address& from) {
    if (from.any.sa_family == AF_INET6) {
      *this = Address(from.ipv6.sin6_addr, ntohs(from.ipv6.sin6_port), from.ipv6.sin6_scope_id);
    } else if (from.any.sa_family == AF_INET) {
      ip_[10] = ip_[11] = 0xff;
      std::memcpy(&ip_[12], &from.ipv4.sin_addr, 4);
      port_ = ntohs(from.ipv4.sin_port);
    }
  }

  bool empty() const { return *this == Address(); }
  bool is_ipv4() const { return std::memcmp(ip_.data(), "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0; }
  std::uint16_t port() const { return port_; }
  Address with_port(std::uint16_t port) const {
    Address other = *this;
    other.port_ = port;
    return other;
  }
  std::string host() const {
    char text[INET6_ADDRSTRLEN];
    inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &ip_[is_ipv4() ? 12 : 0], text, sizeof text);
    return scope_ == 0 ? text : std::string(text) + '%' + std::to_string(scope_);
  }
  // Such as "10.0.0.1:4000" or "[fd00::1]:4000".
  std::string to_string() const {
    return (is_ipv4() ? host() : '[' + host() + ']') + ':' + std::to_string(port_);
  }

  // For the C API.
  socklen_t native_size() const { return is_ipv4() ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }
  rds_peer_address native() const {
    rds_peer_address to{.ipv6 = {AF_INET6, htons(port_), 0, {}, scope_}};
    if (is_ipv4()) {
      to.ipv4.sin_family = AF_INET;
      std::memcpy(&to.ipv4.sin_addr, &ip_[12], 4);
    } else {
      std::memcpy(&to.ipv6.sin6_addr, ip_.data(), ip_.size());
    }
    return to;
  }

  friend auto operator<=>(const Address&, const Address&) = default;  // NOLINT(*-use-nullptr)
  template <typename Traits>
  friend auto& operator<<(std::basic_ostream<char, Traits>& out, const Address& address) {
    return out << address.to_string();
  }

 private:
  [[noreturn]] static void refuse(std::string_view host, const char* why) {
    throw std::system_error(EINVAL, std::generic_category(), '"' + std::string(host) + "\" " + why);
  }

  std::array<std::uint8_t, 16> ip_{};
  std::uint32_t scope_ = 0;
  std::uint16_t port_ = 0;
};

// Memory to read: a string literal without its NUL, or a span, string, vector or array.
struct Bytes {
  Bytes() = default;
  template <std::size_t Size>
  consteval Bytes(const char (&literal)[Size])
      : data(literal), size(literal[Size - 1] ? Size : Size - 1) {}
  template <typename Range, typename Element = detail::Element<Range>,
            typename = std::enable_if_t<std::is_trivially_copyable_v<Element>>>
  Bytes(Range&& range) : data(std::data(range)), size(std::size(range) * sizeof(Element)) {}

  const void* data = nullptr;
  std::size_t size = 0;
};

// Memory to fill: a span, string, vector or array, which has to outlive its use.
struct Buffer : std::span<std::byte> {
  Buffer() = default;
  template <
      typename Range, typename Element = detail::Element<Range>,
      typename = std::enable_if_t<std::is_trivially_copyable_v<Element> &&
                                  !std::is_const_v<Element> && std::ranges::borrowed_range<Range>>>
  Buffer(Range&& range)
      : span(std::as_writable_bytes(std::span<Element>(std::data(range), std::size(range)))) {}
};

enum class Transport {
  kAuto = RDS_TRANS_NONE,
  kRdma = RDS_TRANS_IB,
  kTcp = RDS_TRANS_TCP,
  kLoop = RDS_TRANS_LOOP,  // It can be reported, but not chosen.
};

// Names a region of a peer's memory.
enum class Cookie : std::uint64_t {};

// What a send can do besides delivering its message. The local memory of an operation has to stay
// valid until its Completion, and a zero-copy payload unchanged until its id is released.
struct Share {
  Cookie cookie;
};
struct ZeroCopy {
  std::uint32_t id;
};
struct Read {
  Cookie from;
  Buffer into;
  std::uint64_t offset = 0;
};
struct Write {
  Cookie to;
  Bytes data;
  std::uint64_t offset = 0;
};
struct FetchAdd {
  Cookie at;
  std::uint64_t add;
  std::uint64_t* old_value;
  std::uint64_t offset = 0;
};
struct CompareSwap {
  Cookie at;
  std::uint64_t compare;
  std::uint64_t swap;
  std::uint64_t* old_value;
  std::uint64_t offset = 0;
};

struct SendOptions {
  std::variant<std::monostate, Share, ZeroCopy, Read, Write, FetchAdd, CompareSwap> operation{};
  std::uint64_t token = 0;  // Identifies the operation in its Completion.
  bool notify = true;       // The operation yields a Completion.
  bool fence = true;        // The message waits until the operation has finished.
  bool silent = false;      // With an empty payload, no message follows the operation.
  bool wait = true;         // Otherwise, fail with EAGAIN or ENOBUFS.
};

struct ReceiveOptions {
  bool peek = false;  // A datagram stays queued.
  bool wait = true;   // Otherwise, fail with EAGAIN.
};

struct Outgoing {
  Address to;
  Bytes data;
};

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

// Memory that peers may read and write, until this object or its socket is gone.
class [[nodiscard]] Region {
 public:
  Region() = default;
  Region(Region&& other) noexcept : fd_(std::move(other.fd_)), cookie_(other.cookie_) {}
  Region& operator=(Region other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(cookie_, other.cookie_);
    return *this;
  }
  ~Region() {
    const rds_free_mr_args free{cookie_, RDS_RDMA_INVALIDATE};
    if (const auto fd = fd_.lock()) rds_setsockopt(*fd, SOL_RDS, RDS_FREE_MR, &free, sizeof free);
  }

  Cookie cookie() const { return Cookie{cookie_}; }
  // Gives up ownership. Call it once a use-once region has been used: its key may be issued again.
  void release() { fd_.reset(); }

 private:
  friend class Socket;
  std::weak_ptr<const int> fd_;
  std::uint64_t cookie_ = 0;
};

namespace detail {

// The C structures of one send or receive. It points into itself.
class Envelope {
 public:
  msghdr to_send(const Address& to, Bytes data) {
    name_ = to.native();
    payload_ = {const_cast<void*>(data.data), data.size};
    if (to.empty()) return {nullptr, 0, &payload_, 1, nullptr, 0, 0};
    return {&name_, to.native_size(), &payload_, 1, nullptr, 0, 0};
  }

  void add_operation(msghdr& header, const SendOptions& options) {
    const std::uint64_t flags = (options.notify ? RDS_RDMA_NOTIFY_ME : 0) |
                                (options.fence ? RDS_RDMA_FENCE : 0) |
                                (options.silent ? RDS_RDMA_SILENT : 0);
    const auto transfer = [&](Cookie cookie, std::uint64_t offset, Bytes local, unsigned way) {
      local_ = {number(local.data), local.size};
      const rds_iovec remote{offset, local.size};
      put(header, RDS_CMSG_RDMA_ARGS,
          rds_rdma_args{number(cookie), remote, number(&local_), 1, flags | way, options.token});
    };
    const auto atomic = [&](int type, const auto& operation, std::uint64_t a, std::uint64_t b) {
      put(header, type,
          rds_atomic_args{number(operation.at),
                          number(operation.old_value),
                          operation.offset,
                          {{a, b}},
                          flags,
                          options.token});
    };
    const auto* any = &options.operation;
    if (auto* op = std::get_if<Share>(any)) put(header, RDS_CMSG_RDMA_DEST, op->cookie);
    if (auto* op = std::get_if<ZeroCopy>(any)) put(header, RDS_CMSG_ZCOPY_COOKIE, op->id);
    if (auto* op = std::get_if<Read>(any)) transfer(op->from, op->offset, op->into, 0);
    if (auto* op = std::get_if<Write>(any)) {
      transfer(op->to, op->offset, op->data, RDS_RDMA_READWRITE);
    }
    if (auto* op = std::get_if<FetchAdd>(any)) atomic(RDS_CMSG_ATOMIC_FADD, *op, op->add, 0);
    if (auto* op = std::get_if<CompareSwap>(any)) {
      atomic(RDS_CMSG_ATOMIC_CSWP, *op, op->compare, op->swap);
    }
  }

  msghdr to_receive(std::span<std::byte> into) {
    payload_ = {into.data(), into.size()};
    return {&name_, sizeof name_, &payload_, 1, control_, sizeof control_, 0};
  }

  Message received(msghdr& header, std::size_t size) const {
    Message message;
    if (header.msg_namelen != 0) message.from = Address(name_);
    message.data = {static_cast<std::byte*>(payload_.iov_base), std::min(size, payload_.iov_len)};
    message.full_size = size;
    for (cmsghdr* item = CMSG_FIRSTHDR(&header); item; item = CMSG_NXTHDR(&header, item)) {
      take(item, message);
    }
    std::reverse(message.completions.begin(), message.completions.end());
    return message;
  }

 private:
  static std::uint64_t number(const void* at) { return reinterpret_cast<std::uintptr_t>(at); }
  static std::uint64_t number(Cookie cookie) { return static_cast<std::uint64_t>(cookie); }

  template <typename Value>
  void put(msghdr& header, int type, const Value& value) {
    header.msg_control = std::memset(control_, 0, sizeof control_);
    header.msg_controllen = CMSG_SPACE(sizeof value);
    const cmsghdr item{CMSG_LEN(sizeof value), SOL_RDS, type};
    std::memcpy(control_, &item, sizeof item);
    std::memcpy(control_ + CMSG_LEN(0), &value, sizeof value);
  }

  template <typename Value>
  static Value get(const cmsghdr* item) {
    Value value;
    std::memcpy(&value, CMSG_DATA(item), sizeof value);
    return value;
  }

  static void take(const cmsghdr* item, Message& into) {
    using namespace std::chrono;
    const int type = item->cmsg_level == SOL_RDS ? item->cmsg_type : -1;
    if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_TIMESTAMP) {
      const auto time = get<timeval>(item);
      into.timestamp.emplace(seconds(time.tv_sec) + microseconds(time.tv_usec));
    } else if (type == RDS_CMSG_RDMA_DEST) {
      into.cookie = get<Cookie>(item);
    } else if (type == RDS_CMSG_CONG_UPDATE) {
      into.uncongested_ports = get<std::uint64_t>(item);
    } else if (type == RDS_CMSG_RDMA_STATUS) {
      const auto notice = get<rds_rdma_notify>(item);
      into.completions.push_back({notice.user_token, Completion::Status(notice.status)});
    } else if (type == RDS_CMSG_ZCOPY_COMPLETION) {
      const auto batch = get<rds_zcopy_cookies>(item);
      into.released.assign(batch.cookies, batch.cookies + batch.num);
    } else if (type == RDS_CMSG_PEER_EVENT) {
      const auto event = get<rds_peer_event>(item);
      into.peer_event = {Address(event.peer).with_port(0), PeerEvent::State(event.state)};
    } else if (type == RDS_CMSG_RXPATH_LATENCY) {
      const auto trace = get<rds_cmsg_rx_trace>(item);
      const auto at = [&](int position) { return nanoseconds(trace.rx_trace[position]); };
      into.latency = {at(0), at(1), at(2)};
    }
  }

  rds_peer_address name_;
  iovec payload_;
  rds_iovec local_;
  alignas(cmsghdr) unsigned char control_[192];  // Fits all that can come with one datagram.
};

inline std::shared_ptr<const int> open_socket() {
  const std::shared_ptr<int> fd(new int(-1), [](const int* owned) {
    if (*owned >= 0) rds_close(*owned);
    delete owned;
  });
  check(*fd = rds_socket(AF_RDS, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  return fd;
}

}  // namespace detail

// A bound RDS socket. Threads may share one, as long as none moves or closes it meanwhile.
class Socket {
 public:
  Socket() = default;
  // Port 0 picks a free port. The buffers hold four of the largest messages each.
  explicit Socket(const Address& local, Transport transport = Transport::kAuto)
      : fd_(detail::open_socket()) {
    set_send_buffer(4 * kMaxMessage);
    set_receive_buffer(4 * kMaxMessage);
    if (transport != Transport::kAuto) set(SOL_RDS, SO_RDS_TRANSPORT, transport);
    const rds_peer_address name = local.native();
    detail::check(rds_bind(fd(), &name.any, local.native_size()));
  }
  Socket(Socket&&) noexcept = default;
  Socket& operator=(Socket&&) noexcept = default;

  // For poll, epoll and the C API; -1 once closed.
  int fd() const { return fd_ ? *fd_ : -1; }
  // Waits for outstanding acks up to the linger time, as the destructor does.
  void close() { fd_.reset(); }

  Address address() const { return name(rds_getsockname); }
  Address peer() const { return name(rds_getpeername); }
  // Sets where a send to the empty address goes.
  void connect(const Address& to) {
    const rds_peer_address name = to.native();
    detail::check(rds_connect(fd(), &name.any, to.native_size()));
  }

  void send(Bytes data) { send(Address(), data); }
  void send(const Address& to, Bytes data, const SendOptions& options = {}) {
    std::error_code error;
    send(to, data, options, error);
    detail::check(error);
  }
  void send(const Address& to, Bytes data, const SendOptions& options, std::error_code& error) {
    detail::Envelope envelope;
    msghdr header = envelope.to_send(to, data);
    envelope.add_operation(header, options);
    const int zero_copy = std::holds_alternative<ZeroCopy>(options.operation) ? MSG_ZEROCOPY : 0;
    error = detail::error_of(rds_sendmsg(fd(), &header, zero_copy | flags(options.wait)));
  }

  // The fastest way to send. The second form returns how many were sent before an error.
  void send_many(std::span<const Outgoing> batch) {
    std::error_code error;
    send_many(batch, true, error);
    detail::check(error);
  }
  std::size_t send_many(std::span<const Outgoing> batch, bool wait, std::error_code& error) {
    detail::Envelope envelopes[kBatch];
    mmsghdr headers[kBatch];
    std::size_t sent = 0;
    for (error.clear(); sent < batch.size() && !error;) {
      unsigned count = 0;
      for (; count < kBatch && sent + count < batch.size(); ++count) {
        const Outgoing& next = batch[sent + count];
        headers[count] = {envelopes[count].to_send(next.to, next.data), 0};
      }
      const int result = rds_sendmmsg(fd(), headers, count, flags(wait));
      error = detail::error_of(result);
      if (!error) sent += static_cast<std::size_t>(result);
    }
    return sent;
  }

  // With a buffer, what does not fit is lost. Without one, the message owns a copy of any size.
  Message receive(Buffer into, ReceiveOptions options = {}) {
    std::error_code error;
    Message message = receive(into, options, error);
    detail::check(error);
    return message;
  }
  Message receive(Buffer into, ReceiveOptions options, std::error_code& error) {
    detail::Envelope envelope;
    msghdr header = envelope.to_receive(into);
    const ssize_t size = rds_recvmsg(fd(), &header, flags(options));
    error = detail::error_of(size);
    return error ? Message() : envelope.received(header, static_cast<std::size_t>(size));
  }
  Message receive(ReceiveOptions options = {}) { return own(receive(scratch(), options)); }
  Message receive(ReceiveOptions options, std::error_code& error) {
    return own(receive(scratch(), options, error));
  }

  // Waits for the first message only, and returns those of `messages` that it filled, at most 64.
  // Each gets an equal share of `into`.
  std::span<Message> receive_many(Buffer into, std::span<Message> messages) {
    std::error_code error;
    messages = receive_many(into, messages, true, error);
    detail::check(error);
    return messages;
  }
  std::span<Message> receive_many(Buffer into, std::span<Message> messages, bool wait,
                                  std::error_code& error) {
    detail::Envelope envelopes[kBatch];
    mmsghdr headers[kBatch];
    unsigned count = 0;
    for (; count < kBatch && count < messages.size(); ++count) {
      const std::size_t share = into.size() / messages.size();
      headers[count] = {envelopes[count].to_receive(into.subspan(count * share, share)), 0};
    }
    const int result =
        rds_recvmmsg(fd(), headers, count, MSG_TRUNC | MSG_WAITFORONE | flags(wait), nullptr);
    error = detail::error_of(result);
    messages = messages.first(error ? 0 : static_cast<std::size_t>(result));
    for (std::size_t i = 0; i < messages.size(); ++i) {
      messages[i] = envelopes[i].received(headers[i].msg_hdr, headers[i].msg_len);
    }
    return messages;
  }

  // False if the time ran out.
  bool wait_readable(std::chrono::milliseconds limit) const { return wait_for(POLLIN, limit); }
  bool wait_writable(std::chrono::milliseconds limit) const { return wait_for(POLLOUT, limit); }

  // Drops what is unsent or unacknowledged towards one address and port.
  void cancel(const Address& to) {
    set(SOL_RDS, RDS_CANCEL_SENT_TO, to.native(), to.native_size());
  }
  // Towards all ports of the peer.
  Unacknowledged unacknowledged(const Address& peer) const {
    const auto answer = get(SOL_RDS, RDS_PEER_UNACKED, rds_peer_unacked{peer.native(), 0, 0});
    return {answer.bytes, answer.messages};
  }

  // A use-once region is freed by the first message that follows a transfer with it.
  Region register_memory(Buffer memory, bool use_once = false) {
    Region region;
    set(SOL_RDS, RDS_GET_MR,
        rds_get_mr_args{{reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()},
                        reinterpret_cast<std::uintptr_t>(&region.cookie_),
                        use_once ? RDS_RDMA_USE_ONCE | RDS_RDMA_INVALIDATE : 0U});
    region.fd_ = fd_;
    return region;
  }

  Transport transport() const { return get<Transport>(SOL_RDS, SO_RDS_TRANSPORT); }
  // Before the first send.
  void set_tos(std::uint8_t tos) { detail::check(rds_ioctl(fd(), SIOCRDSSETTOS, &tos)); }
  std::uint8_t tos() const {
    std::uint8_t tos = 0;
    detail::check(rds_ioctl(fd(), SIOCRDSGETTOS, &tos));
    return tos;
  }

  // In payload bytes.
  void set_send_buffer(std::size_t size) { set(SOL_SOCKET, SO_SNDBUF, detail::saturate(size)); }
  void set_receive_buffer(std::size_t size) { set(SOL_SOCKET, SO_RCVBUF, detail::saturate(size)); }
  std::size_t send_buffer() const { return get<unsigned>(SOL_SOCKET, SO_SNDBUF) / 2; }
  std::size_t receive_buffer() const { return get<unsigned>(SOL_SOCKET, SO_RCVBUF) / 2; }
  // The share of the send buffer that one peer may hold; 0 is all of it.
  void set_peer_send_buffer(std::size_t size) {
    set(SOL_RDS, RDS_PEER_SNDBUF, detail::saturate(size));
  }

  // A wait that lasts longer fails with ETIMEDOUT; 0 is no limit.
  void set_send_timeout(std::chrono::microseconds limit) { set_timeout(SO_SNDTIMEO, limit); }
  void set_receive_timeout(std::chrono::microseconds limit) { set_timeout(SO_RCVTIMEO, limit); }
  void set_linger(std::chrono::seconds limit) {
    set(SOL_SOCKET, SO_LINGER, linger{1, detail::saturate(limit.count())});
  }
  void set_nonblocking(bool on = true) {
    detail::check(rds_fcntl(fd(), F_SETFL, on ? O_NONBLOCK : 0));
  }

  // Each of these turns on a field of Message. A peer is down after `silence`; 0 is off.
  void watch_peers(std::chrono::milliseconds silence) {
    set(SOL_RDS, RDS_PEER_EVENTS, detail::saturate(silence.count()));
  }
  void monitor_congestion(bool on = true) { set<int>(SOL_RDS, RDS_CONG_MONITOR, on); }
  void report_failed_operations(bool on = true) { set<int>(SOL_RDS, RDS_RECVERR, on); }
  void enable_zero_copy(bool on = true) { set<int>(SOL_SOCKET, SO_ZEROCOPY, on); }
  void enable_timestamps(bool on = true) { set<int>(SOL_SOCKET, SO_TIMESTAMP, on); }
  void trace_latency(bool on = true) {
    set(SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY, rds_rx_trace_so{std::uint8_t(on ? 3 : 0), {0, 1, 2}});
  }

 private:
  static constexpr unsigned kBatch = 64;

  static int flags(bool wait) { return wait ? 0 : MSG_DONTWAIT; }
  static int flags(ReceiveOptions options) {
    return MSG_TRUNC | (options.peek ? MSG_PEEK : 0) | flags(options.wait);
  }

  // Not initialised, so that only the pages that messages reach cost memory.
  static std::span<std::byte> scratch() {
    thread_local const std::unique_ptr<std::byte[]> bytes(new std::byte[kMaxMessage]);
    return {bytes.get(), kMaxMessage};
  }
  static Message own(Message message) {
    if (!message.data.empty()) message.storage_.reset(new std::byte[message.data.size()]);
    std::copy(message.data.begin(), message.data.end(), message.storage_.get());
    message.data = {message.storage_.get(), message.data.size()};
    return message;
  }

  template <typename Value>
  void set(int level, int option, const Value& value, socklen_t size = sizeof(Value)) {
    detail::check(rds_setsockopt(fd(), level, option, &value, size));
  }
  template <typename Value>
  Value get(int level, int option, Value value = {}) const {
    socklen_t size = sizeof value;
    detail::check(rds_getsockopt(fd(), level, option, &value, &size));
    return value;
  }
  void set_timeout(int option, std::chrono::microseconds limit) {
    set(SOL_SOCKET, option, timeval{limit.count() / 1'000'000, limit.count() % 1'000'000});
  }
  Address name(decltype(rds_getsockname)* call) const {
    rds_peer_address name{};
    socklen_t size = sizeof name;
    detail::check(call(fd(), &name.any, &size));
    return Address(name);
  }
  bool wait_for(short events, std::chrono::milliseconds limit) const {
    if (!fd_) throw std::system_error(EBADF, std::generic_category(), "the socket is closed");
    pollfd watched{fd(), events, 0};
    detail::check(rds_poll(&watched, 1, std::max(0, detail::saturate(limit.count()))));
    return watched.revents != 0;
  }

  std::shared_ptr<const int> fd_;  // Shared only so that a Region can tell that it has closed.
};

// The records of an information option, such as info<rds_info_link>(RDS_INFO_LINKS).
template <typename Record>
std::vector<Record> info(int option) {
  const auto fd = detail::open_socket();
  std::vector<char> bytes;
  socklen_t size = 0;
  int stride = 0;
  do {  // The snapshot can grow between two calls.
    bytes.resize(size *= 2);
    stride = rds_getsockopt(*fd, SOL_RDS, option, bytes.data(), &size);
  } while (stride < 0 && errno == ENOSPC);
  detail::check(stride);
  const auto step = static_cast<std::size_t>(stride);
  std::vector<Record> records(step == 0 ? 0 : size / step);
  for (std::size_t i = 0; i < records.size(); ++i) {
    std::memcpy(&records[i], &bytes[i * step], std::min(step, sizeof(Record)));
  }
  return records;
}

inline std::map<std::string, std::uint64_t> counters() {
  std::map<std::string, std::uint64_t> by_name;
  for (const rds_info_counter& counter : info<rds_info_counter>(RDS_INFO_COUNTERS)) {
    const char* name = reinterpret_cast<const char*>(counter.name);
    by_name[std::string(name, strnlen(name, sizeof counter.name))] = counter.value;
  }
  return by_name;
}

}  // namespace rds

#endif  // LIBRDS_RDS_HPP
