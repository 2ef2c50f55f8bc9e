#include "rds/client/open_socket.hpp"

#include "rds/client/client.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/client/shortcut_table.hpp"
#include "rds/host/host.hpp"

namespace librds {

OpenSocket::OpenSocket(Client& client, Descriptor descriptor, std::uint64_t inode)
    : Resident(std::move(descriptor), inode),
      client_(client),
      holders_watch_(client.lane().reactor(), [this](std::uint32_t) { close(); }),
      alarm_(client.lane().context().timers(), [this] { notify(ChangeSignal::Sleepers::kAll); }) {
  options.port.linger_ms = client.lane().settings().linger.count();
}

Status OpenSocket::absence() const {
  if (closed_) return {EBADF, "the socket was closed during the call"};
  if (!options.local) return {ENOTCONN, "the socket is not bound; call rds_bind first"};
  if (was_hosted_before_bulk_close) {
    return {EHOSTDOWN,
            concat("the program has closed descriptors that belong to librds, which ended ",
                   *options.local, "; open a new socket")};
  }
  return {
      EHOSTDOWN,
      concat("the socket on ", *options.local,
             " has crashed or lost its host, with any unacknowledged messages; open a new socket")};
}

Status OpenSocket::watch_holders() { return holders_watch_.start(descriptor().our_end(), 0); }

void OpenSocket::set_binding(std::unique_ptr<Binding> binding) {
  binding_ = std::move(binding);
  options.local = port()->local();
  options.transport = port()->transport();
  if (closed_) binding_->close();
}

void OpenSocket::notify(ChangeSignal::Sleepers woken) {
  using enum ChangeSignal::Sleepers;
  if (woken == kOthersAndOneReceiver && has_awake_receiver) woken = kOthers;
  descriptor().state()->changes.notify(woken);
  client_.lane().wake_driver(descriptor().state()->changes);
}

void OpenSocket::close_shortcuts() const {
  std::ranges::for_each(listed_descriptors, ShortcutTable::close);
}

void OpenSocket::handle_node_gone() {
  holders_watch_.stop();
  descriptor().fail(closed_ ? -1 : SocketTable::any_descriptor_of(*this));
  notify(ChangeSignal::Sleepers::kAll);
}

void OpenSocket::close() {
  if (closed_) return;
  close_shortcuts();
  closed_ = true;
  const SocketRef keep_alive(this);
  holders_watch_.stop();
  client_.table().remove(*this);
  if (binding_) binding_->close();
  notify(ChangeSignal::Sleepers::kAll);
}

void OpenSocket::fail(const Status& reason) {
  static_cast<attach::MailboxPort&>(*binding_).fail(reason);
}

Result<attach::Channel*> OpenSocket::share(const Address& address) {
  if (attach::Channel* known = client_.host().find_channel(inode())) return known;
  if (port() == nullptr || binding_->has_mailbox() || port()->local().address != address) {
    return attach::unknown_socket();
  }
  auto& socket = static_cast<Socket&>(*port());
  const Result<std::shared_ptr<Mailbox>> mailbox = Mailbox::create(socket.options());
  if (!mailbox.ok()) return mailbox.status();
  // The port comes first, because nothing may fail once the messages have moved.
  auto shared = std::make_unique<attach::MailboxPort>(
      *this, attach::HostLink::to(client_, {client_.lane().settings().tcp_port, address}), *mailbox,
      socket.local(), socket.transport());
  Result<attach::Channel*> channel = client_.host().share(socket, *mailbox, *this);
  if (!channel.ok()) return channel;
  shared->link().add_hosted(*shared, **channel);
  binding_->retire();
  retired_binding_ = std::exchange(binding_, std::move(shared));
  return channel;
}

}  // namespace librds
