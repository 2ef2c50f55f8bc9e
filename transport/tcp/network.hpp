// The interface between the TCP transport and the system. Everything above it also runs on a
// network in memory, on a virtual clock. No call blocks or throws.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <utility>

#include "rds/base/address.hpp"
#include "rds/base/status.hpp"
#include "rds/io/reactor.hpp"

namespace librds::tcp {

// An error or a hang-up makes a socket ready for both reading and writing.
struct Ready {
  bool read = false;
  bool write = false;

  friend bool operator==(const Ready&, const Ready&) = default;
};

class ReadyObserver {
 public:
  // It is called in every round for as long as the socket is ready. `read` can be a guess that
  // proves wrong. The observer may close any socket.
  virtual void handle_ready(Ready ready) = 0;

 protected:
  ~ReadyObserver() = default;
};

struct Operation {
  enum class Kind : std::uint8_t { kAccept, kReceive, kSend };

  Kind kind = Kind::kReceive;
  int socket = -1;
  std::span<iovec> pieces;
  // A count of bytes, the accepted socket, or a negated errno.
  std::int64_t result = 0;
  SocketAddress peer;  // The other end of the accepted socket
};

inline constexpr std::size_t kMaxBatch = 16;
inline constexpr std::size_t kPlentyOfRoom = 32;

enum class Shutdown : std::uint8_t {
  kSending,
  // From now on TCP acknowledges nothing. What it has acknowledged stays readable, then comes the
  // end of the stream.
  kBoth,
};

struct PortPair {
  std::uint16_t local = 0;
  std::uint16_t remote = 0;
};

// How TCP is getting on with what was sent.
struct Progress {
  bool has_bytes_out = false;
  // The time since the peer's machine last answered, once TCP has repeated itself in vain. A slow
  // link and a peer that does not read both leave it 0, because their acknowledgements keep coming.
  Duration unanswered_for{};
};

class Network : Pinned {
 public:
  virtual ~Network() = default;

  // How many more sockets librds may open and still leave the program descriptors of its own. A
  // figure above kPlentyOfRoom may be too low.
  virtual std::size_t room() = 0;

  // Each gives a socket, which the caller closes.
  virtual Result<int> listen(const Endpoint& local) = 0;
  virtual Result<int> connect(const Address& local, const Endpoint& remote) = 0;
  // An errno, EINPROGRESS, or 0 if the stream was established, even if it has ended since.
  virtual int connect_result(int socket) = 0;

  // Carries out up to kMaxBatch operations, each on a socket of its own.
  virtual void run(std::span<Operation> operations) = 0;
  // The same for receives and sends. It alone may be called without the lane's lock.
  virtual void run_without_lock(std::span<Operation> operations) { run(operations); }

  // Wanting nothing is the same as `unwatch`, after which not even a hang-up is reported.
  virtual Status watch(int socket, Ready wanted, ReadyObserver& observer) = 0;
  virtual void unwatch(int socket) = 0;
  // The source is polled after each round of handle_ready calls.
  virtual void add(PollSource& source) = 0;

  virtual void shutdown(int socket, Shutdown how) = 0;
  // Makes `close` discard what is unsent and reset the stream.
  virtual void reset_on_close(int socket) = 0;
  virtual void close(int socket) = 0;

  // How much of what was sent TCP has not acknowledged.
  virtual Result<std::uint64_t> unacknowledged_bytes(int socket) = 0;
  virtual Progress progress(int socket) = 0;
  // In bytes a second, as TCP's congestion control sees it, or 0 if that is unknown.
  virtual std::uint64_t sending_rate(int /*socket*/) { return 0; }
  // The socket takes no more while about this many of its bytes have not been sent even once.
  virtual void limit_unsent(int /*socket*/, std::uint32_t /*bytes*/) {}
  virtual PortPair ports(int socket) = 0;
};

// Owns one of a network's sockets.
class OwnedSocket {
 public:
  OwnedSocket() = default;
  OwnedSocket(Network& network, int socket) : network_(&network), socket_(socket) {}
  OwnedSocket(OwnedSocket&& other) noexcept
      : network_(std::exchange(other.network_, nullptr)), socket_(other.socket_) {}
  OwnedSocket& operator=(OwnedSocket other) noexcept {
    std::swap(network_, other.network_);
    std::swap(socket_, other.socket_);
    return *this;
  }
  ~OwnedSocket() {
    if (network_ != nullptr) network_->close(socket_);
  }

  explicit operator bool() const { return network_ != nullptr; }
  int get() const { return socket_; }

 private:
  Network* network_ = nullptr;
  int socket_ = -1;
};

}  // namespace librds::tcp
