#include "rds/api/adoption.hpp"

#include "rds/api/inheritance.hpp"
#include "rds/client/holding.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

Result<Holding> ask_for_socket(Client& client, int fd, const NodeKey& node) {
  const std::shared_ptr<HostLink> link = HostLink::to(client, node);
  if (link->is_hosted_here()) {
    const Result<Channel*> found = client.host().adopt(node.second, fd);
    if (!found.ok()) return found.status();
    Channel& channel = **found;
    return Holding{{channel.socket().local(), channel.socket().transport(),
                    duplicate_descriptor(channel.mailbox()->file().get()),
                    duplicate_descriptor(channel.descriptor().our_end())},
                   link};
  }
  link->trust_maker_of(fd);
  if (Status connected = link->connect(); !connected.ok()) return connected;
  const std::uint64_t hosts_lost = link->hosts_lost();
  Result<Answer> answer =
      link->ask({.operation = Operation::kAdopt}, HostLink::Patience::kLong, {&fd, 1});
  if (!answer.ok()) return answer.status();
  return holding_from(*answer, link, hosts_lost);
}

// EHOSTDOWN if the socket has ended.
Result<Holding> find_socket(Client& client, int fd, std::uint64_t inode,
                            const std::optional<SocketName>& name) {
  if (!name) return Status(EHOSTDOWN, "a socket on the loop transport stays with its process");
  const Address& address = name->local.address;
  const NodeKey node{name->tcp_port, address};
  if (Status placed = client.place_address(address, fd); !placed.ok()) return placed;
  if (std::optional<BoundSocket> inherited = take_inherited_socket(inode)) {
    Holding holding{std::move(*inherited), HostLink::to(client, node)};
    holding.link->trust_maker_of(fd);
    Result<std::shared_ptr<Deeds>> deeds = Deeds::from(take_inherited_deeds(node));
    if (deeds.ok()) holding.link->inherit(std::move(*deeds));
    return holding;
  }
  // This looks up RDS_ATTACH_GROUP. A group that does not exist fails only a bind.
  static_cast<void>(client.attach_group());
  for (const Time start = clock_now();; pause_before_retry(client.lane())) {
    Result<Holding> holding = ask_for_socket(client, fd, node);
    const bool has_no_host = holding.status().code() == ECONNREFUSED;
    if (!has_no_host && !is_passing(holding.status())) return holding;
    if (clock_now() - start >= (has_no_host ? kTimeForHeirs : kPatienceForBind) ||
        (has_no_host && !has_heirs(name->tcp_port, address))) {
      return Status(EHOSTDOWN, "the address has no host");
    }
  }
}

}  // namespace

Result<OpenSocket*> adopt(Client& client, int fd, std::uint64_t inode,
                          const OpenSocket* inherited) {
  const std::optional<SocketName> name = SocketName::parse(Descriptor::name_at_other_end(fd));
  if (!name && inherited == nullptr)
    return Status(ENOTSOCK, "the descriptor did not come from rds_socket");
  Result<Holding> holding = find_socket(client, fd, inode, name);
  if (!holding.ok() && holding.status().code() != EHOSTDOWN) return holding.status();
  // Another thread may have adopted the socket while the lock was released.
  if (OpenSocket* known = client.table().find_by_inode(inode)) return known;

  UniqueFd hidden_end = holding.ok() ? std::move(holding->socket.hidden_end) : UniqueFd();
  const SocketRef socket =
      new OpenSocket(client, {std::move(hidden_end), std::make_shared<DescriptorState>()}, inode);
  if (inherited != nullptr) {
    socket->options = inherited->options;
    socket->was_hosted_before_bulk_close = inherited->was_hosted_before_bulk_close;
  }
  if (name) socket->options.local = name->local;
  MailboxPort* port = nullptr;
  if (holding.ok()) {
    if (Status watched = socket->watch_holders(); !watched.ok()) return watched;
    Result<std::unique_ptr<MailboxPort>> opened = open_port(*socket, *holding);
    if (!opened.ok()) return opened.status();
    port = opened->get();
    const MailboxPage::Holders& shown = port->mailbox()->page().holders;
    socket->options.port = copy_of(shown.options);
    socket->options.has_sent |= shown.sent != 0;
    if (const Endpoint peer = copy_of(shown.connected); peer.address.is_unicast()) {
      socket->options.connected = peer;
    }
    socket->set_binding(std::move(*opened));
  }
  client.table().add(*socket);
  if (port != nullptr) join(*port, *holding);
  client.table().add_descriptor(fd, *socket);
  return socket.get();
}

}  // namespace librds::attach
