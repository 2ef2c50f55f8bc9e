// Part of <rds/rds.hpp>: the socket.
#ifndef LIBRDS_CPP_SOCKET_HPP
#define LIBRDS_CPP_SOCKET_HPP

#include <fcntl.h>

#include <rds/cpp/envelope.hpp>
#include <rds/cpp/region.hpp>
#include <rds/cpp/route.hpp>
#include <rds/cpp/wait.hpp>

namespace rds {

// A bound RDS socket. Threads may share one, as long as none moves or closes it meanwhile.
class Socket {
 public:
  Socket() = default;
  // Port 0 picks a free port. The buffers hold four of the largest messages each.
  explicit Socket(const Address& local, Transport transport = Transport::kAuto)
      : Socket(local, OpenOptions{transport}) {}
  Socket(const Address& local, const OpenOptions& options) { detail::check(open(local, options)); }
  // After a failure, these leave the socket closed.
  Socket(const Address& local, std::error_code& error) : Socket(local, OpenOptions(), error) {}
  Socket(const Address& local, const OpenOptions& options, std::error_code& error) {
    error = open(local, options);
    if (error) close();
  }
  Socket(Socket&&) noexcept = default;
  Socket& operator=(Socket&&) noexcept = default;

  // A socket that is connected to `peer`, on a free port of the address from which this machine
  // reaches it.
  static Socket towards(const Address& peer, const OpenOptions& options = {}) {
    std::error_code error;
    Socket socket = towards(peer, options, error);
    detail::check(error);
    return socket;
  }
  static Socket towards(const Address& peer, const OpenOptions& options, std::error_code& error) {
    Address local;
    const int route_error = detail::find_source(peer, local);
    // The loop transport needs no route: it can bind any address, the peer's too.
    Socket socket(route_error == 0 ? local : peer.with_port(0), options, error);
    if (route_error != 0 && error.value() == EADDRNOTAVAIL) {
      error = detail::fail(route_error, "this machine has no route to the peer");
    }
    if (!error) error = socket.try_connect(peer);
    if (error) socket.close();
    return socket;
  }

  // For poll, epoll and the C API; -1 once closed.
  int fd() const { return descriptor_ ? descriptor_->fd() : -1; }
  // Waits for outstanding acks up to the linger time, as the destructor does.
  void close() { descriptor_.reset(); }

  Address address() const { return name(rds_getsockname); }
  Address peer() const { return name(rds_getpeername); }
  // Sets where a send to the empty address goes.
  void connect(const Address& to) { detail::check(try_connect(to)); }

  void send(Bytes data) { send(Address(), data); }
  void send(Bytes data, std::error_code& error) { send(Address(), data, error); }
  void send(const Address& to, Bytes data, const SendOptions& options = {}) {
    std::error_code error;
    send(to, data, options, error);
    detail::check(error);
  }
  void send(const Address& to, Bytes data, std::error_code& error) { send(to, data, {}, error); }
  void send(const Address& to, Bytes data, const SendOptions& options, std::error_code& error) {
    detail::Envelope envelope;
    error = send_envelope(envelope, envelope.to_send(to, data), options);
  }

  // One message of several parts, as in send(to, {header, body}). These are templates so that the
  // forms above win for what could be either, such as {text}.
  template <typename = void>
  void send(const Address& to, const detail::Parts& parts, const SendOptions& options = {}) {
    std::error_code error;
    send(to, parts, options, error);
    detail::check(error);
  }
  template <typename = void>
  void send(const Address& to, const detail::Parts& parts, std::error_code& error) {
    send(to, parts, {}, error);
  }
  template <typename = void>
  void send(const Address& to, const detail::Parts& parts, const SendOptions& options,
            std::error_code& error) {
    detail::Envelope envelope;
    error = send_envelope(envelope, envelope.to_send_pieces(to, parts.pieces()), options);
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
    const ssize_t size = options.timeout ? receive_within(*options.timeout, header, flags(options))
                                         : rds_recvmsg(fd(), &header, flags(options));
    error = detail::error_of(size);
    return error ? Message() : envelope.received(header, static_cast<std::size_t>(size));
  }
  // This is a template, so that receive({}, error) means the default options.
  template <std::convertible_to<Buffer> Into>
  Message receive(Into&& into, std::error_code& error) {
    return receive(Buffer(std::forward<Into>(into)), ReceiveOptions(), error);
  }
  Message receive(std::error_code& error) { return receive(ReceiveOptions(), error); }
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

  // Makes the receives that wait on this socket in other threads fail with ECANCELED. If none is
  // waiting, the next one that would wait fails.
  void wake_receivers() { set<int>(SOL_RDS, RDS_WAKE_RECEIVERS, 1); }

  // False if the time ran out. Only a signal whose handler lacks SA_RESTART ends a wait early, with
  // EINTR.
  bool wait_readable(std::chrono::milliseconds limit) const {
    return detail::wait_for_events(fd(), POLLIN, limit);
  }
  // Waits until the send buffer has room. A destination can still refuse a send.
  bool wait_writable(std::chrono::milliseconds limit) const {
    return detail::wait_for_events(fd(), POLLOUT, limit);
  }
  // Waits until a send to that destination would not have to wait. It turns RDS_EXACT_POLLOUT on.
  bool wait_writable_to(const Address& to, std::chrono::milliseconds limit) {
    const detail::Deadline deadline(limit);
    set<int>(SOL_RDS, RDS_EXACT_POLLOUT, 1);
    for (bool was_writable = false;;) {
      rds_peer_address destination = (to.empty() ? peer() : to).native();
      socklen_t size = sizeof destination;
      const std::error_code error =
          detail::error_of(rds_getsockopt(fd(), SOL_RDS, RDS_PEER_WRITABLE, &destination, &size));
      if (!detail::is_refusal(error)) {
        detail::check(error);
        return true;
      }
      const std::chrono::milliseconds left(deadline.milliseconds_left());
      if (left.count() == 0) return false;
      if (was_writable) detail::wait_for_events(fd(), 0, detail::kPauseAfterFalsePollout);
      was_writable = wait_writable(std::min(left, detail::kRetryOfRefusedSend));
    }
  }

  // Drops what is unsent or unacknowledged towards one address and port.
  void cancel(const Address& to) {
    std::error_code error;
    cancel(to, error);
    detail::check(error);
  }
  void cancel(const Address& to, std::error_code& error) {
    error = try_set(SOL_RDS, RDS_CANCEL_SENT_TO, to.native(), to.native_size());
  }
  // Counts the messages towards all ports of the peer.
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
    region.descriptor_ = descriptor_;
    return region;
  }

  Transport transport() const { return get<Transport>(SOL_RDS, SO_RDS_TRANSPORT); }
  // Call this before the first send.
  void set_tos(std::uint8_t tos) { detail::check(rds_ioctl(fd(), SIOCRDSSETTOS, &tos)); }
  std::uint8_t tos() const {
    std::uint8_t tos = 0;
    detail::check(rds_ioctl(fd(), SIOCRDSGETTOS, &tos));
    return tos;
  }

  // The sizes of the buffers are in payload bytes.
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
  // How long closing waits for outstanding acks. Any duration converts to this one.
  void set_linger(std::chrono::duration<double, std::milli> limit) {
    constexpr decltype(limit) kLongest = std::chrono::seconds(INT_MAX);
    const auto milliseconds =
        std::chrono::ceil<std::chrono::milliseconds>(std::clamp(limit, -kLongest, kLongest))
            .count();
    if (milliseconds % 1000 != 0) return set(SOL_RDS, RDS_LINGER, detail::saturate(milliseconds));
    set(SOL_SOCKET, SO_LINGER, linger{1, detail::saturate(milliseconds / 1000)});
  }
  void set_nonblocking(bool on = true) {
    const int flags = rds_fcntl(fd(), F_GETFL);
    detail::check(flags);
    detail::check(rds_fcntl(fd(), F_SETFL, on ? flags | O_NONBLOCK : flags & ~O_NONBLOCK));
  }

  // Call it before the first send.
  void use_own_path(bool on = true) { set<int>(SOL_RDS, RDS_OWN_PATH, on); }

  // Each of these turns on a field of Message. A peer is down after `silence`; 0 is off.
  void watch_peers(std::chrono::milliseconds silence) {
    set(SOL_RDS, RDS_PEER_EVENTS, detail::saturate(silence.count()));
  }
  void watch_ports(bool on = true) { set<int>(SOL_RDS, RDS_PORT_EVENTS, on); }
  void monitor_congestion(bool on = true) { set<int>(SOL_RDS, RDS_CONG_MONITOR, on); }
  void report_failed_operations(bool on = true) { set<int>(SOL_RDS, RDS_RECVERR, on); }
  void enable_zero_copy(bool on = true) { set<int>(SOL_SOCKET, SO_ZEROCOPY, on); }
  void enable_timestamps(bool on = true) { set<int>(SOL_SOCKET, SO_TIMESTAMP, on); }
  void trace_latency(bool on = true) {
    set(SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY, rds_rx_trace_so{std::uint8_t(on ? 3 : 0), {0, 1, 2}});
  }

 private:
  static constexpr unsigned kBatch = 64;

  std::error_code open(const Address& local, const OpenOptions& options) {
    descriptor_ = std::make_shared<detail::Descriptor>();
    std::error_code error = descriptor_->open();
    for (const int buffer : {SO_SNDBUF, SO_RCVBUF}) {
      if (!error) error = try_set<int>(SOL_SOCKET, buffer, 4 * kMaxMessage);
    }
    if (error) return error;
    const OpenOptions any;
    const bool has_range =
        options.first_port != any.first_port || options.last_port != any.last_port;
    return local.port() == 0 && has_range ? bind_in_range(local, options)
                                          : bind(local, options.transport);
  }

  std::error_code bind(const Address& local, Transport transport) {
    // As in the kernel, a bind that finds its port taken forgets the transport.
    if (transport != Transport::kAuto) {
      if (const std::error_code error = try_set(SOL_RDS, SO_RDS_TRANSPORT, transport)) return error;
    }
    const rds_peer_address name = local.native();
    return detail::error_of(rds_bind(fd(), &name.any, local.native_size()));
  }

  std::error_code bind_in_range(const Address& local, const OpenOptions& options) {
    if (options.first_port < 2 || options.first_port > options.last_port) {
      return detail::fail(EINVAL, "first_port has to be at least 2, and at most last_port");
    }
    const unsigned count = options.last_port + 1U - options.first_port;
    // A new socket should not get the replies that were meant for the last one to close.
    const std::uint64_t start =
        static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    std::size_t earlier_words = 0;
    for (unsigned step = 0; step < count; ++step) {
      const auto port = static_cast<std::uint16_t>(options.first_port + (start + step) % count);
      const std::error_code error = bind(local.with_port(port), options.transport);
      if (error.value() != EADDRINUSE) return error;
      // The error text for a taken port names the port. So the same text twice is about the whole
      // address, and no other port will do.
      const std::size_t words = detail::hash_of_library_words();
      if (std::exchange(earlier_words, words) == words) return error;
    }
    return detail::fail(EADDRINUSE, "no port from first_port to last_port is free");
  }

  std::error_code try_connect(const Address& to) {
    const rds_peer_address name = to.native();
    return detail::error_of(rds_connect(fd(), &name.any, to.native_size()));
  }

  std::error_code send_envelope(detail::Envelope& envelope, msghdr header,
                                const SendOptions& options) {
    envelope.add_operation(header, options);
    const int zero_copy = std::holds_alternative<ZeroCopy>(options.operation) ? MSG_ZEROCOPY : 0;
    return detail::error_of(rds_sendmsg(fd(), &header, zero_copy | flags(options.wait)));
  }

  ssize_t receive_within(std::chrono::milliseconds limit, msghdr& header, int receive_flags) {
    const auto count = std::max<std::chrono::milliseconds::rep>(limit.count(), 0);
    timespec timeout{count / 1000, count % 1000 * 1'000'000};
    mmsghdr one{header, 0};
    if (rds_recvmmsg(fd(), &one, 1, receive_flags | RDS_MSG_TIMED, &timeout) < 0) return -1;
    header = one.msg_hdr;
    return one.msg_len;
  }

  static int flags(bool wait) { return wait ? 0 : MSG_DONTWAIT; }
  static int flags(ReceiveOptions options) {
    return MSG_TRUNC | (options.peek ? MSG_PEEK : 0) | flags(options.wait);
  }

  // The buffer is not initialised, so that only the pages that messages reach cost memory.
  static std::span<std::byte> scratch() {
    // Some of Oracle's kernels send a page more than the largest message, and a page can be 64 KiB.
    constexpr std::size_t kSize = kMaxMessage + (64 << 10);
    thread_local const std::unique_ptr<std::byte[]> bytes(new std::byte[kSize]);
    return {bytes.get(), kSize};
  }
  static Message own(Message message) {
    if (!message.data.empty()) message.storage_.reset(new std::byte[message.data.size()]);
    std::copy(message.data.begin(), message.data.end(), message.storage_.get());
    message.data = {message.storage_.get(), message.data.size()};
    return message;
  }

  template <typename Value>
  std::error_code try_set(int level, int option, const Value& value,
                          socklen_t size = sizeof(Value)) {
    return detail::error_of(rds_setsockopt(fd(), level, option, &value, size));
  }
  template <typename Value>
  void set(int level, int option, const Value& value) {
    detail::check(try_set(level, option, value));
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

  // It is shared only so that a Region can tell that it has closed.
  std::shared_ptr<detail::Descriptor> descriptor_;
};

}  // namespace rds

#endif  // LIBRDS_CPP_SOCKET_HPP
