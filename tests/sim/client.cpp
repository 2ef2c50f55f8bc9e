#include "tests/sim/client.hpp"

#include <algorithm>

namespace librds::sim {

Client::Client(World& world, Shortage& shortage, Socket& socket)
    : world_(world), shortage_(shortage), socket_(&socket), local_(socket.local()) {
  socket.add_observer(*this);
  if (!world.plan.has_transfers || socket.transport() != TransportKind::kRdma) return;
  const Result<std::uint64_t> cookie = as_call<std::uint64_t>(
      shortage, [&] { return socket.register_region({world.transfers.remote_memory()}); });
  if (cookie.ok()) world.cookies[local_.address] = *cookie;
}

ConnectionKey Client::key_for(const Address& peer) const {
  const auto flow = socket_->flows().find(peer);
  if (flow != socket_->flows().end() && flow->second.has_sent)
    return flow->second.connection->key();
  return {peer, peer == local_.address ? TransportKind::kLoop : socket_->transport(),
          socket_->options().tos};
}

void Client::reconfigure(const PortPlan& port) {
  PortOptions options = world_.plan.choose_options(world_.dice, port);
  // A smaller one would leave no bound on what is queued to check.
  options.send_limit = std::max(options.send_limit, socket_->options().send_limit);
  if (world_.trace.is_on()) world_.trace(local_, " changes to ", describe(options));
  require(shortage_([&] { return socket_->configure(options); }).ok(), "new options were refused");
}

void Client::stop_watching_peers() {
  PortOptions options = socket_->options();
  options.peer_timeout_ms = 0;
  require(shortage_([&] { return socket_->configure(options); }).ok(), "new options were refused");
}

// ---- Sending ----

void Client::send(const Endpoint& to, std::uint32_t size, bool waits) {
  if (std::ranges::count(destinations_, to) == 0) destinations_.push_back(to);
  if (!waits) {
    (void)try_send(to, size, false);
    return;
  }
  waiting_.push_back({to, size});
  if (waiting_.size() == 1) send_waiting();
}

void Client::send_waiting() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const int error = try_send(waiting_.front().to, waiting_.front().size, true).code();
    if (error == EAGAIN || error == ENOBUFS) return;
    // The node has no room for this peer.
    if (error == EMFILE) std::erase(destinations_, waiting_.front().to);
  }
}

std::optional<Transfer> Client::choose_transfer(const Endpoint& to) {
  const auto cookie = world_.cookies.find(to.address);
  if (cookie == world_.cookies.end() || socket_->transport() != TransportKind::kRdma ||
      to.port == wire::kPingPort || !world_.dice.chance(20)) {
    return std::nullopt;
  }
  return world_.transfers.prepare(world_.dice, world_.ledger.next_id(), cookie->second);
}

Status Client::try_send(const Endpoint& to, std::uint32_t size, bool waits) {
  const MessageId id = world_.ledger.next_id();
  const std::optional<Transfer> transfer = choose_transfer(to);
  if (transfer && transfer->silent) size = 0;
  std::vector<std::byte> payload(size);
  Ledger::compose(id, payload);

  const iovec piece{payload.data(), size};
  Outgoing outgoing{to, {&piece, 1}, size};
  outgoing.transfer = transfer ? &*transfer : nullptr;
  outgoing.will_wait = waits;
  outgoing.may_borrow = world_.plan.has_zerocopy && !transfer && world_.dice.chance(40);
  if (outgoing.may_borrow) outgoing.zerocopy_cookie = id;

  Status status = shortage_([&] { return socket_->send(outgoing); });
  const int error = status.code();
  if (error == 0) {
    if (outgoing.may_borrow) lent_.emplace(id, std::move(payload));
    note_queued(outgoing, id);
  } else {
    world_.trace(local_, " cannot send to ", to, ": ", status.text());
    require(error == EAGAIN || error == ENOBUFS || error == ENOMEM || error == EMFILE,
            "a send failed: ", status.text());
  }
  return status;
}

void Client::note_queued(const Outgoing& outgoing, MessageId id) {
  const Endpoint& to = outgoing.to;
  world_.trace(local_, " sends #", id, " to ", to, ", ", outgoing.length, " bytes",
               outgoing.may_borrow ? ", zero-copy" : "");
  world_.ledger.note_sent(local_, to, outgoing.length);
  ids_[&const_cast<Flow&>(socket_->flows().at(to.address)).messages.to(to.port).back()] = id;
  // It is delivered and acknowledged within one flush, where nobody can watch.
  if (to.address == local_.address && socket_->node().find_socket(to.port) == nullptr) {
    world_.excuse(id, "its port is not bound");
  }
  if (const Transfer* transfer = outgoing.transfer) {
    world_.transfers.note_sent(*transfer);
    world_.excuse(id, "it has a transfer, which is never repeated");
    if (transfer->notify) notices_due_.insert(id);
  }
}

void Client::cancel(const Endpoint& to) {
  world_.trace(local_, " cancels what it sent to ", to);
  for_each_queued([&](const Connection& connection, const Message& message, MessageId id) {
    if (Endpoint{connection.peer(), message.destination_port} == to) world_.excuse(id, "cancelled");
  });
  std::erase_if(waiting_, [&](const Waiting& waiting) { return waiting.to == to; });
  std::erase(destinations_, to);
  require(shortage_([&] { return socket_->cancel(to); }).ok(), "a cancel failed");
  has_changed_ = true;
}

// ---- Receiving ----

void Client::note_arrival(const Incoming& incoming) {
  if (incoming.peer_event != PeerEvent::kNone) {
    static constexpr std::array kNames{"", "is up", "is down", "has restarted"};
    world_.trace(local_, " hears that ", incoming.from.address, " ",
                 kNames[static_cast<int>(incoming.peer_event)]);
    reported_down_.erase(incoming.from.address);
    if (incoming.peer_event == PeerEvent::kDown) reported_down_.insert(incoming.from.address);
    return;
  }
  const MessageId id = world_.ledger.note_received(incoming.from, local_, incoming.payload);
  if (id == Ledger::kUnknown) {
    return world_.trace(local_, " receives ", incoming.payload.size(), " bytes from ",
                        incoming.from);
  }
  world_.trace(local_, " receives #", id);
  world_.transfers.note_message_arrived(id);
}

void Client::read(std::size_t most) {
  for (Incoming first; most > 0 && socket_->peek(first); --most) {
    note_arrival(first);
    shortage_([&] { socket_->consume(); });
  }
  take_notices();
}

void Client::take_notices() {
  for (TransferNotice notice; socket_->notices().transfers;) {
    socket_->take_transfer_notices({&notice, 1});
    world_.trace(local_, " hears that the transfer of #", notice.token, " ended with status ",
                 static_cast<int>(notice.status));
    notices_due_.erase(notice.token);
    world_.transfers.note_reported(notice);
  }
  for (std::uint32_t cookie = 0; socket_->notices().zerocopy;) {
    socket_->take_zerocopy_cookies({&cookie, 1});
    auto buffer = lent_.extract(cookie);
    require(!buffer.empty(), "the zero-copy cookie of #", cookie, " came twice");
    // Not std::fill, which a compiler may leave out just before the memory is freed.
    if (!buffer.mapped().empty()) explicit_bzero(buffer.mapped().data(), buffer.mapped().size());
  }
  socket_->take_congestion_mask();
}

void Client::set_reads_at_once(bool reads_at_once) {
  if (std::exchange(reads_at_once_, reads_at_once) == reads_at_once) return;
  world_.trace(local_, reads_at_once ? " reads again" : " stops reading");
  has_changed_ = true;
}

bool Client::step() {
  if (!std::exchange(has_changed_, false) || !is_open()) return false;
  if (reads_at_once_) read(SIZE_MAX);
  send_waiting();
  return true;
}

// ---- Ending ----

// RDS has delivered these, though the program will never see them.
void Client::note_unread() {
  for (const Message& message : socket_->received()) {
    Incoming incoming;
    Socket::describe(message, incoming);
    note_arrival(incoming);
  }
}

void Client::close() {
  world_.trace(local_, " closes");
  note_unread();
  for_each_queued(
      [&](const Connection&, const Message&, MessageId id) { lingering_.push_back(id); });
  linger_ends_ = world_.now + std::chrono::milliseconds(socket_->options().linger_ms);
  shortage_([&] { socket_->close(); });
  lent_.clear();
}

void Client::abandon() {
  if (is_open()) note_unread();
  for_each_queued([&](const Connection&, const Message&, MessageId id) {
    world_.excuse(id, "its sender died");
  });
}

void Client::handle_socket_gone() {
  const bool had_own_path = std::exchange(socket_, nullptr)->path() != 0;
  if (world_.now < linger_ends_) return;
  for (const MessageId id : lingering_) {
    world_.excuse(id, "its socket has lingered long enough");
    if (had_own_path) world_.ledger.let_later_sockets_overtake(id);
  }
}

const char* Client::unfinished_business() const {
  if (socket_ == nullptr) return nullptr;
  if (socket_->is_closed()) return "is still closing";
  if (socket_->queued().messages > 0) return "has unacknowledged messages";
  if (!waiting_.empty()) return "waits to send";
  if (!socket_->received().empty()) return "was not told of a message";
  if (!lent_.empty()) return "waits for a zero-copy cookie";
  if (!notices_due_.empty()) return "waits for a transfer's notice";
  if (socket_->options().peer_timeout_ms == 0) return nullptr;
  const bool misjudges =
      expects_peers_up_ && std::ranges::any_of(destinations_, [&](const Endpoint& to) {
        return reported_down_.contains(to.address);
      });
  return misjudges ? "was not told that a peer is up again" : nullptr;
}

}  // namespace librds::sim
