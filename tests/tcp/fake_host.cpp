#include <algorithm>
#include <stdexcept>

#include "tests/support/whose_code.hpp"
#include "tests/tcp/fake_network.hpp"

namespace librds::tcp {
namespace {

constexpr int kFirstEphemeralPort = 32768;

std::size_t total_size(std::span<const iovec> pieces) {
  std::size_t size = 0;
  for (const iovec& piece : pieces) size += piece.iov_len;
  return size;
}

}  // namespace

bool FakeHost::poll() {
  bool worked = false;
  // An observer may close any socket, so the place is found anew each time.
  for (auto next = sockets_.begin(); next != sockets_.end();) {
    const auto [socket, interest] = *next;
    const Ready ready = readiness(end_of(socket));
    const bool has_ended = end_of(socket).state == End::State::kDead;
    const Ready wanted{ready.read && interest.wanted.read, ready.write && interest.wanted.write};
    if (wanted != Ready{}) {
      interest.observer->handle_ready(has_ended ? ready : wanted);
      worked = true;
    }
    next = sockets_.upper_bound(socket);
  }
  for (PollSource& source : sources_) worked |= source.poll();
  return worked;
}

FakeHost::End& FakeHost::end_of(int socket) {
  if (!sockets_.contains(socket)) throw std::logic_error("a socket is used that is not open");
  return network_.ends_.at(socket);
}

Ready FakeHost::readiness(const End& end) const {
  switch (end.state) {
    case End::State::kListening: return {.read = !end.backlog.empty()};
    case End::State::kConnecting: return {};
    case End::State::kDead: return {true, true};
    case End::State::kEstablished: break;
  }
  return {!end.received.empty() || end.received_fin || end.takes_no_more,
          end.unacknowledged < network_.conditions.buffer_size};
}

Result<int> FakeHost::listen(const Endpoint& local) {
  const test::TestCode fake;
  if (std::ranges::count(addresses_, local.address) == 0) {
    return Status(EADDRNOTAVAIL, "not an address of this host");
  }
  const Endpoint placed{place.value_or(local.address), local.port};
  if (network_.find_listener(placed) != nullptr) return Status(EADDRINUSE, "the port is taken");
  if (sockets_.size() >= max_sockets) return Status(EMFILE, "too many sockets");
  const int socket = network_.add_end(End::State::kListening, placed, {});
  sockets_[socket] = {};
  return socket;
}

Result<int> FakeHost::connect(const Address& local, const Endpoint& remote) {
  const test::TestCode fake;
  if (sockets_.size() >= max_sockets) return Status(EMFILE, "too many sockets");
  const auto port =
      static_cast<std::uint16_t>(kFirstEphemeralPort + network_.next_socket_ % kFirstEphemeralPort);
  const int socket =
      network_.add_end(End::State::kConnecting, {place.value_or(local), port}, remote);
  sockets_[socket] = {};
  network_.post(end_of(socket), FakeNetwork::Segment::Kind::kSyn);
  return socket;
}

int FakeHost::connect_result(int socket) {
  End& end = end_of(socket);
  if (end.state == End::State::kConnecting) return EINPROGRESS;
  const int error = std::exchange(end.error, 0);
  return error == ECONNREFUSED ? error : 0;
}

void FakeHost::run(std::span<Operation> operations) {
  const test::TestCode fake;
  if (operations.size() > kMaxBatch) throw std::logic_error("a batch is too long");
  tally.largest_batch = std::max(tally.largest_batch, operations.size());
  for (Operation& operation : operations) {
    End& end = end_of(operation.socket);
    switch (operation.kind) {
      case Operation::Kind::kAccept: operation.result = accept(end, operation.peer); break;
      case Operation::Kind::kReceive: operation.result = receive(end, operation.pieces); break;
      case Operation::Kind::kSend: operation.result = send(end, operation.pieces); break;
    }
  }
}

std::int64_t FakeHost::accept(End& listener, SocketAddress& peer) {
  ++tally.accepts;
  if (sockets_.size() >= max_sockets) return -EMFILE;
  if (listener.backlog.empty()) return -EAGAIN;
  const int socket = listener.backlog.front();
  listener.backlog.pop_front();
  sockets_[socket] = {};
  peer = end_of(socket).remote.to_sockaddr();
  return socket;
}

std::int64_t FakeHost::send(End& end, std::span<const iovec> pieces) {
  ++tally.sends;
  if (end.error != 0) return -std::exchange(end.error, 0);
  if (end.state == End::State::kDead || end.sent_fin) return -EPIPE;
  if (!readiness(end).write) return -EAGAIN;
  const std::size_t count = network_.maybe_shorten(
      std::min(total_size(pieces), network_.conditions.buffer_size - end.unacknowledged));
  std::vector<std::byte> bytes;
  for (const iovec& piece : pieces) {
    const auto* start = static_cast<const std::byte*>(piece.iov_base);
    bytes.insert(bytes.end(), start, start + std::min(piece.iov_len, count - bytes.size()));
  }
  end.unacknowledged += count;
  network_.post(end, FakeNetwork::Segment::Kind::kData, std::move(bytes));
  return static_cast<std::int64_t>(count);
}

std::int64_t FakeHost::receive(End& end, std::span<const iovec> pieces) {
  ++tally.receives;
  if (!readiness(end).read) return -EAGAIN;
  if (end.received.empty()) return end.received_fin ? 0 : -std::exchange(end.error, 0);
  const std::size_t count =
      network_.maybe_shorten(std::min(total_size(pieces), end.received.size()));
  std::size_t left = count;
  for (const iovec& piece : pieces) {
    const std::size_t part = std::min(left, piece.iov_len);
    const auto rest = end.received.begin() + static_cast<std::ptrdiff_t>(part);
    std::copy(end.received.begin(), rest, static_cast<std::byte*>(piece.iov_base));
    end.received.erase(end.received.begin(), rest);
    left -= part;
  }
  return static_cast<std::int64_t>(count);
}

Status FakeHost::watch(int socket, Ready wanted, ReadyObserver& observer) {
  if (wanted != Ready{} && failing_watches > 0) {
    --failing_watches;
    return {ENOSPC, "too many watches"};
  }
  sockets_.at(socket) = {wanted, &observer};
  return {};
}

void FakeHost::shutdown(int socket, Shutdown how) {
  const test::TestCode fake;
  End& end = end_of(socket);
  if (how == Shutdown::kBoth) end.takes_no_more = true;
  if (end.state == End::State::kEstablished && !std::exchange(end.sent_fin, true)) {
    network_.post(end, FakeNetwork::Segment::Kind::kFin);
  }
}

void FakeHost::close(int socket) {
  const test::TestCode fake;
  end_of(socket);
  sockets_.erase(socket);
  network_.close(socket);
}

Result<std::uint64_t> FakeHost::unacknowledged_bytes(int socket) {
  return std::uint64_t{end_of(socket).unacknowledged};
}

Progress FakeHost::progress(int socket) {
  const End& end = end_of(socket);
  const Time since = std::min(network_.held_up_since(end), network_.now());
  return {end.unacknowledged > 0 && end.state != End::State::kDead,
          std::min(network_.now() - since, longest_silence)};
}

PortPair FakeHost::ports(int socket) {
  return {end_of(socket).local.port, end_of(socket).remote.port};
}

}  // namespace librds::tcp
