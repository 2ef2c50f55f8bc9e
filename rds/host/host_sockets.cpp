// How a socket gets its channel: by a client's bind, by being shared, or from an earlier host.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rds/base/allocation.hpp"
#include "rds/host/host.hpp"
#include "rds/wire/header.hpp"
#include "transport/tcp/descriptor_room.hpp"

namespace librds::attach {
namespace {

// A ring is only a speed-up, which must not take descriptors that the program may need.
constexpr std::size_t kFreeDescriptorsForMailbox = 256;

// Any other kind of descriptor could make the host block, or write where the client cannot.
bool is_unix_packet_socket(int fd) {
  const auto option = [fd](int name) {
    int value = -1;
    socklen_t length = sizeof value;
    ::syscall(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &length);
    return value;
  };
  return option(SO_DOMAIN) == AF_UNIX && option(SO_TYPE) == SOCK_SEQPACKET;
}

}  // namespace

Status Host::prepare_to_bind(const Endpoint& local) {
  const Tenure& tenure = *tenure_of(local.address);
  if (tenure.is_recovering()) return changing_host();
  const Socket* bound = tenure.node().find_socket(local.port);
  if (bound == nullptr) return {};
  // The hang-up may not have been reported yet.
  const std::uint64_t inode = bound->label.inode;
  if (Resident* holder = process_.find_resident(inode)) {
    if (!holder->descriptor().has_holders()) holder->close();
  } else if (Channel* channel = find_channel(inode)) {
    if (!channel->descriptor().has_holders()) channel->close();
  }
  return {};
}

Status Host::check_room(const Account& account) const {
  if (account.sockets >= account.most_sockets) {
    ++context_.counters().limit_client;
    return {EMFILE, "the process has RDS_MAX_CLIENT_SOCKETS at its host; raise that setting there"};
  }
  if (account.bytes + Mailbox::kIdleSize > account.most_bytes) {
    ++context_.counters().limit_client;
    return {ENOMEM, "the process holds RDS_MAX_CLIENT_BYTES at its host; raise that setting there"};
  }
  return {};
}

Result<Channel*> Host::bind(const Request& request, UniqueFd hidden_end,
                            std::shared_ptr<Account> account) {
  const Channel* earlier = find_channel(request.inode);
  if (earlier != nullptr && earlier->is_closed()) {
    return Status(EAGAIN, "the socket's last bind is still being undone");
  }
  if (!is_unix_packet_socket(hidden_end.get()) || earlier != nullptr ||
      process_.find_resident(request.inode) != nullptr) {
    ++context_.counters().attach_bad_client;
    return bad_request();
  }
  if (Status prepared = prepare_to_bind(request.endpoint); !prepared.ok()) return prepared;
  if (Status room = check_room(*account); !room.ok()) return room;
  const PortOptions options = limited(request.options, context_.settings());
  Result<std::shared_ptr<Mailbox>> mailbox = Mailbox::create(options);
  if (!mailbox.ok()) return mailbox.status();
  const StandardNumbersReserved reserved;
  const Result<Socket*> socket =
      context_.bind({request.endpoint, wanted_transport(request), options});
  if (!socket.ok()) return socket.status();
  (*socket)->label.inode = request.inode;
  Result<Channel*> channel =
      channels_.add(*tenure_of(request.endpoint.address), **socket,
                    {std::move(*mailbox), std::move(hidden_end), {}, std::move(account)});
  if (!channel.ok()) (*socket)->close();
  context_.counters().attach_accepted += channel.ok() ? 1 : 0;
  return channel;
}

Result<Channel*> Host::share(Socket& socket, std::shared_ptr<Mailbox> mailbox, Resident& holder) {
  return channels_.add(*tenure_of(socket.local().address), socket,
                       {std::move(mailbox), {}, &holder, own_account_});
}

Result<Channel*> Host::adopt(const Address& address, int their_end) {
  // Holding the descriptor is the proof that the socket is the client's.
  const Status unknown = unknown_socket();
  if (!is_unix_packet_socket(their_end)) return unknown;
  const Result<std::uint64_t> inode = socket_inode(their_end);
  if (!inode.ok()) return unknown;
  if (Channel* channel = find_channel(*inode)) {
    if (channel->is_closed() || channel->socket().local().address != address) return unknown;
    return channel;
  }
  if (tenure_of(address)->is_recovering()) return changing_host();
  Resident* holder = process_.find_resident(*inode);
  return holder != nullptr ? holder->share(address) : unknown;
}

// A mailbox would cost each message to or from another address two more copies.
bool gains_from_mailbox(const Socket& socket) {
  const auto is_local = [&](const auto& entry) { return entry.first == socket.node().address(); };
  return std::ranges::all_of(socket.flows(), is_local) &&
         tcp::DescriptorRoom().count(socket.node().context().now(), 0) >=
             kFreeDescriptorsForMailbox;
}

// The sender is passed the receiver's whole mailbox file. So it has to be of the same user, who
// could reach that file through /proc anyway.
Status Host::open_ring(Channel& sender, std::optional<uid_t> user, const Request& request,
                       Reply& reply, UniqueFd& file) {
  const Status refusal(EBUSY, "the destination takes its messages through the host");
  const Node& node = sender.socket().node();
  const Socket* socket = node.find_socket(request.endpoint.port);
  if (socket == nullptr || tenure_of(node.address())->is_recovering()) return refusal;
  Resident* holder = process_.find_resident(socket->label.inode);
  Channel* receiver = find_channel(socket->label.inode);
  if (holder == nullptr && receiver == nullptr) return refusal;
  if (user && *user != (holder != nullptr ? ::geteuid() : receiver->user())) return refusal;
  if (receiver == nullptr) {
    if (!may_have_rings(*socket, *holder->descriptor().state()) || !gains_from_mailbox(*socket)) {
      return refusal;
    }
    const Result<Channel*> shared = holder->share(node.address());
    if (!shared.ok()) return shared.status();
    receiver = *shared;
  }
  return receiver->open_ring(sender, request, reply, file);
}

Result<Channel*> Host::restore(const Request& request, Channel::Parts parts, bool is_trusted) {
  const Endpoint& local = request.endpoint;
  Tenure& tenure = *tenure_of(local.address);
  const PortRecord record{
      .port = local.port, .inode = request.inode, .mailbox_inode = parts.mailbox->inode()};
  if (!tenure.expects(record) && !tenure.is_recovering()) {
    if (tenure.stand_in_for(record) == nullptr && !is_trusted) return refuse_untrusted();
    if (Status room = check_room(*parts.account); !room.ok()) return room;
  }
  if (!is_unix_packet_socket(parts.hidden_descriptor()) || local.port <= wire::kProbePort) {
    return bad_request();
  }
  if (Status met = parts.mailbox->page().terms.offer(context_.terms()); !met.ok()) return met;
  return channels_.restore(tenure, record, wanted_transport(request), std::move(parts));
}

}  // namespace librds::attach
