// Network namespaces. A socket belongs to the one that it was made in, wherever it is used later,
// so all that the library opens for its address has to be opened there too.
//
// A thread enters another namespace only for the one system call that opens a socket. Every call
// here needs the lane's lock.
#pragma once

#include <cstdint>
#include <functional>

#include "rds/base/address.hpp"
#include "rds/base/status.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds {

// Tells namespaces apart. Before Linux 5.14 it is 0 for all of them.
enum class NamespaceId : std::uint64_t {};

NamespaceId namespace_of(int socket);
NamespaceId namespace_of_thread();

// Runs `open` in the socket's namespace. EPERM, with the missing privilege, if it cannot.
Status run_in_namespace_of(int socket, const std::function<void()>& open);

// From now on the address's sockets are opened in this socket's namespace.
Status pin_address(const Address& address, int socket);
void unpin_address(const Address& address);
bool has_pinned_addresses();
// Nothing if the address is not pinned.
std::optional<NamespaceId> pinned_namespace(const Address& address);

// socket(2), in the namespace of a local address.
UniqueFd open_socket_at(const Address& local, int domain, int type, int protocol = 0);

}  // namespace librds
