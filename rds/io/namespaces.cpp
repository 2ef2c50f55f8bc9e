#include "rds/io/namespaces.hpp"

#include <linux/sockios.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>

#include "rds/io/signals.hpp"

namespace librds {
namespace {

constexpr int kNamespaceCookie = 71;  // SO_NETNS_COOKIE, which older headers lack.

struct Pin {
  NamespaceId id{};
  UniqueFd space;  // Empty in a forked child, which pins what it uses anew.
};

// It is never destroyed, because messages still drain while the process exits.
std::map<Address, Pin>* pins = nullptr;

const Pin* find_pin(const Address& address) {
  if (pins == nullptr) return nullptr;
  const auto found = pins->find(address);
  return found != pins->end() && found->second.space ? &found->second : nullptr;
}

UniqueFd open_any_socket() {
  return open_descriptor([] { return ::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
}

UniqueFd open_namespace_of(int socket) {
  return open_descriptor(
      [socket] { return static_cast<int>(::syscall(SYS_ioctl, socket, SIOCGSKNS)); });
}

Status cannot_enter() {
  if (errno != EPERM) return system_failure("cannot enter the socket's network namespace");
  return {EPERM,
          "the socket was made in another network namespace, and using it from this one needs "
          "CAP_NET_ADMIN and CAP_SYS_ADMIN over both"};
}

Status run_in(const UniqueFd& space, const std::function<void()>& open) {
  if (!space) return cannot_enter();
  const UniqueFd probe = open_any_socket();
  const UniqueFd own = probe ? open_namespace_of(probe.get()) : UniqueFd();
  // The program's signal handlers must not run in the other namespace.
  const BlockedSignals blocked;
  // The first call makes sure that the thread will be let back.
  if (!own || ::setns(own.get(), CLONE_NEWNET) != 0 || ::setns(space.get(), CLONE_NEWNET) != 0) {
    return cannot_enter();
  }
  open();
  const int saved = errno;
  if (::setns(own.get(), CLONE_NEWNET) != 0) {
    return system_failure("cannot return to the thread's network namespace");
  }
  errno = saved;
  return {};
}

}  // namespace

NamespaceId namespace_of(int socket) {
  NamespaceId id{};
  socklen_t size = sizeof id;
  ::syscall(SYS_getsockopt, socket, SOL_SOCKET, kNamespaceCookie, &id, &size);
  return id;
}

NamespaceId namespace_of_thread() { return namespace_of(open_any_socket().get()); }

Status run_in_namespace_of(int socket, const std::function<void()>& open) {
  // Without a free descriptor the thread's namespace is unknown, and `open` reports that shortage
  // itself.
  const NamespaceId own = namespace_of_thread();
  if (own != NamespaceId{} && own != namespace_of(socket)) {
    return run_in(open_namespace_of(socket), open);
  }
  open();
  return {};
}

Status pin_address(const Address& address, int socket) {
  UniqueFd space = open_namespace_of(socket);
  if (Status usable = run_in(space, [] {}); !usable.ok()) return usable;
  if (pins == nullptr) pins = new std::map<Address, Pin>;
  (*pins)[address] = {namespace_of(socket), std::move(space)};
  return {};
}

void unpin_address(const Address& address) {
  if (pins != nullptr) pins->erase(address);
}

bool has_pinned_addresses() { return pins != nullptr && !pins->empty(); }

std::optional<NamespaceId> pinned_namespace(const Address& address) {
  const Pin* pin = find_pin(address);
  return pin != nullptr ? std::optional(pin->id) : std::nullopt;
}

UniqueFd open_socket_at(const Address& local, int domain, int type, int protocol) {
  UniqueFd opened;
  const auto open = [&] {
    opened = open_descriptor([&] { return ::socket(domain, type, protocol); });
  };
  const Pin* pin = find_pin(local);
  if (pin == nullptr || pin->id == namespace_of_thread()) {
    open();
  } else if (const Status entered = run_in(pin->space, std::ref(open)); !entered.ok()) {
    opened.reset();
    errno = entered.code();
  }
  return opened;
}

}  // namespace librds
