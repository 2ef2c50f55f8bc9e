#include "rds/socket/open_socket.hpp"

#include "rds/socket/library.hpp"

namespace librds {

OpenSocket::OpenSocket(Library& library, Descriptor descriptor, std::uint64_t inode)
    : library_(library),
      descriptor_(std::move(descriptor)),
      inode_(inode),
      holders_watch_(library.engine().reactor(), [this](std::uint32_t) { close(); }),
      alarm_(library.engine().context().timers(), [this] { notify(); }) {
  options.port.linger_ms = library.engine().settings().linger.count();
}

Status OpenSocket::absence() const {
  if (closed_) return {EBADF, "the socket was closed during the call"};
  if (!options.local) return {ENOTCONN, "the socket is not bound; call rds_bind first"};
  if (was_hosted_before_bulk_close) {
    return {EHOSTDOWN,
            concat("the program has closed descriptors that belong to librds, which ended ",
                   *options.local, "; open a new socket")};
  }
  return {EHOSTDOWN, concat("the node that hosted ", *options.local,
                            " has gone, with any unacknowledged messages; open a new socket")};
}

Status OpenSocket::watch_holders() { return holders_watch_.start(descriptor_.our_end(), 0); }

void OpenSocket::set_binding(std::unique_ptr<Binding> binding) {
  binding_ = std::move(binding);
  options.local = port()->local();
  options.transport = port()->transport();
  if (closed_) binding_->close();
}

void OpenSocket::replace_binding(std::unique_ptr<Binding> binding) {
  binding_->retire();
  retired_binding_ = std::exchange(binding_, std::move(binding));
}

void OpenSocket::notify(ChangeSignal::Sleepers woken) {
  descriptor_.state()->changes.notify(woken);
  library_.engine().wake_driver(descriptor_.state()->changes);
}

void OpenSocket::handle_node_gone() {
  holders_watch_.stop();
  descriptor_.fail(closed_ ? -1 : SocketTable::any_descriptor_of(*this));
  notify();
}

void OpenSocket::close() {
  if (std::exchange(closed_, true)) return;
  const SocketRef keep_alive(this);
  holders_watch_.stop();
  library_.table().remove(*this);
  if (binding_) binding_->close();
  notify();
}

}  // namespace librds
