#include "rds/host/channels.hpp"

#include "rds/base/allocation.hpp"

namespace librds::attach {
namespace {

// While other channels keep the host busy, one that has been quiet this long stops being polled.
constexpr std::chrono::milliseconds kQuietBeforeSleep{2};

}  // namespace

Channels::Channels(Context& context, Reactor& reactor, std::function<void()> ensure_round)
    : context_(context),
      reactor_(reactor),
      ensure_round_(std::move(ensure_round)),
      identity_(context.random()) {}

Channel* Channels::find(std::uint64_t inode) const {
  const auto found = by_inode_.find(inode);
  return found == by_inode_.end() ? nullptr : found->second.get();
}

Result<Channel*> Channels::start(Tenure& tenure, Socket& socket, Channel::Parts parts,
                                 auto prepare) {
  const std::uint64_t inode = socket.label.inode;
  const Status started = or_no_memory([&] {
    std::unique_ptr<Channel>& channel = by_inode_[inode];
    channel = std::make_unique<Channel>(*this, tenure, socket, std::move(parts));
    Status prepared = prepare(*channel);
    return prepared.ok() ? channel->start() : prepared;
  });
  if (started.ok()) return find(inode);
  socket.set_keeper(nullptr);
  socket.for_each_sent([](Message& message) { message.place = 0; });
  for (Message& message : socket.received()) message.place = 0;
  by_inode_.erase(inode);
  return started;
}

Result<Channel*> Channels::add(Tenure& tenure, Socket& socket, Channel::Parts parts) {
  return start(tenure, socket, std::move(parts), [](Channel& added) { return added.fill(); });
}

Result<Channel*> Channels::restore(Tenure& tenure, const PortRecord& record,
                                   std::optional<TransportKind> wanted, Channel::Parts parts) {
  const bool is_expected = tenure.expects(record);
  if (!is_expected && tenure.is_recovering()) return changing_host();
  Socket* stand_in = tenure.stand_in_for(record);
  // A process that was stopped may have brought an older ledger than the socket has been under.
  const bool is_in_step = (is_expected || stand_in != nullptr) &&
                          parts.mailbox->page().host.generation <= tenure.inherited_generation();

  Node& node = tenure.node();
  const StandardNumbersReserved reserved;
  const Result<TransportKind> transport = node.listen(wanted);
  if (!transport.ok()) return transport.status();
  // A socket that only lingers leaves its port to whoever has bound it since.
  const bool is_open = !has_hung_up(parts.hidden_descriptor());
  if (is_open && node.find_socket(record.port) != stand_in) {
    return Status(EADDRINUSE, "it missed the change of host, and another socket has its port now");
  }
  Socket& socket = node.add_socket(record.port, *transport, {});
  socket.label.inode = record.inode;
  Result<Channel*> channel = start(tenure, socket, std::move(parts), [&](Channel& added) {
    Status restored = added.restore_rings();
    if (restored.ok()) restored = added.restore(is_in_step && is_expected);
    if (restored.ok() && is_open && stand_in == nullptr) node.give_port_to(socket);
    return restored;
  });
  if (!channel.ok()) {
    node.remove_socket(socket);
    return channel;
  }
  if (stand_in != nullptr) {
    const std::uint64_t stored = (*channel)->mailbox()->page().host.stored;
    const Message* repeat = tenure.settle_late_arrival(*stand_in, record.inode, stored);
    if (is_open) node.pass_port(*stand_in, socket, repeat);
    tenure.dismiss_stand_in(record.inode);
  }
  if (!is_open) {
    (*channel)->close();
  } else if (!is_in_step) {
    context_.log().warning(socket.local(), " is out of step with its new host, so messages for it ",
                           "may have been dropped or repeated");
  }
  return channel;
}

void Channels::abandon() {
  for (const auto& [inode, channel] : by_inode_) channel->abandon();
}

void Channels::count_rings() {
  for (const auto& [inode, channel] : by_inode_) channel->count_rings();
}

void Channels::list_as_awake(Channel& channel) {
  awake_.push_back(channel);
  ensure_round_();
}

bool Channels::poll() {
  bool worked = false;
  for (auto next = awake_.begin(); next != awake_.end();) {
    Channel& channel = *next++;
    if (channel.poll()) {
      worked = true;
    } else if (context_.now() - channel.last_active() > kQuietBeforeSleep) {
      channel.go_to_sleep();
    }
  }
  return worked;
}

bool Channels::prepare_to_sleep() {
  for (auto next = awake_.begin(); next != awake_.end();) (next++)->go_to_sleep();
  return awake_.empty();
}

}  // namespace librds::attach
