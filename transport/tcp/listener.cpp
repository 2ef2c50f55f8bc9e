#include "transport/tcp/listener.hpp"

#include "transport/tcp/link.hpp"

namespace librds::tcp {
namespace {

constexpr int kAcceptsPerRound = 16;
constexpr std::chrono::milliseconds kRest{100};

}  // namespace

TcpListener::TcpListener(Batcher& batcher, Node& node, Descriptor socket)
    : batcher_(batcher),
      network_(batcher.network()),
      node_(node),
      socket_(std::move(socket)),
      rest_timer_(node.context().timers(), [this] {
        if (const Status status = start(); !status.ok()) rest(status.code());
      }) {}

Status TcpListener::start() { return network_.watch(socket_.get(), {.read = true}, *this); }

std::unique_ptr<Link> TcpListener::make_link(Connection& connection) {
  return std::make_unique<TcpLink>(batcher_, connection);
}

void TcpListener::handle_ready(Ready /*ready*/) {
  accepts_left_in_round_ = kAcceptsPerRound;
  batcher_.add_reader(*this);
}

Reader::Plan TcpListener::plan_read() { return {Operation::Kind::kAccept, socket_.get()}; }

void TcpListener::finish_read(const Operation& operation, Bytes /*shared*/) {
  if (operation.result == -EAGAIN || operation.result == -ECONNABORTED) return;
  const bool is_first_in_round = accepts_left_in_round_ == kAcceptsPerRound;
  if (operation.result < 0) {
    // Without a free descriptor even an empty backlog gives an error.
    if (is_first_in_round) rest(static_cast<int>(-operation.result));
    return;
  }
  has_warned_ = false;
  admit(Descriptor(network_, static_cast<int>(operation.result)), operation.peer);
  if (--accepts_left_in_round_ > 0) batcher_.add_reader(*this);
}

void TcpListener::admit(Descriptor socket, const SocketAddress& name) {
  const std::optional<Endpoint> peer = Endpoint::from(&name.any, name.length);
  if (!peer || peer->address.bytes == node_.address().bytes) {
    // A node never uses TCP to reach itself.
    ++node_.context().counters().tcp_bad_stream;
    return network_.reset_on_close(socket.get());
  }
  const Result<Connection*> connection = node_.admit({peer->address, TransportKind::kTcp});
  if (!connection.ok()) return network_.reset_on_close(socket.get());
  static_cast<TcpLink&>((*connection)->link()).handle_accepted(std::move(socket));
}

// The callers stay in the backlog, where they lose nothing, and would keep the socket ready.
void TcpListener::rest(int error) {
  network_.unwatch(socket_.get());
  rest_timer_.start(kRest);
  if (std::exchange(has_warned_, true)) return;
  node_.context().log().warning(
      node_.address(), " cannot accept TCP peers for now: ", errno_text(error),
      error == EMFILE ? "; raise the process's limit on descriptors (ulimit -n)" : "");
}

}  // namespace librds::tcp
