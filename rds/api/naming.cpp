// bind, connect, getsockname and getpeername.
#include "rds/api/calls.hpp"
#include "rds/api/unbound_note.hpp"
#include "rds/client/bind.hpp"

namespace librds {
namespace {

const Status kNoScope(EINVAL, "a link-local address needs its interface in sin6_scope_id");
const Status kBadLength(EINVAL, "the address length does not fit its family");

// What the kernel checks before any family sees the address.
Status check_name_buffer(const sockaddr* name, socklen_t length) {
  if (length > sizeof(sockaddr_storage)) return kBadLength;
  if (name == nullptr && length > 0) return kNullPointer;
  return length < sizeof(sa_family_t) ? kBadLength : Status();
}

bool lacks_scope(const Address& address) { return address.is_link_local() && address.scope == 0; }

bool scopes_clash(const Address& a, const std::optional<Endpoint>& b) {
  return a.scope != 0 && b && b->address.scope != 0 && a.scope != b->address.scope;
}

Status check_name_result(const sockaddr* name, const socklen_t* length) {
  if (length == nullptr || (name == nullptr && *length > 0)) return kNullPointer;
  return static_cast<int>(*length) < 0 ? Status(EINVAL, "the length is negative") : Status();
}

// A bind can release the lock, and another thread must not start a second one meanwhile.
class BindInProgress : Pinned {
 public:
  explicit BindInProgress(OpenSocket& socket) : socket_(socket) { socket_.is_binding = true; }
  ~BindInProgress() { socket_.is_binding = false; }

 private:
  OpenSocket& socket_;
};

}  // namespace

Status bind_socket(Call& call, const sockaddr* name, socklen_t length) {
  if (Status checked = check_name_buffer(name, length); !checked.ok()) return checked;
  const std::optional<Endpoint> local = Endpoint::from(name, length);
  if (!local) return {EINVAL, "the address has to be a whole sockaddr_in or sockaddr_in6"};
  if (!local->address.is_unicast()) {
    return {EINVAL, "RDS binds one local address, not a wildcard, broadcast or multicast one"};
  }
  if (lacks_scope(local->address)) return kNoScope;
  OpenSocket& socket = call.socket();
  if (socket.options.local || socket.is_binding) return {EINVAL, "the socket is already bound"};
  if (scopes_clash(local->address, socket.options.connected)) {
    return {EINVAL, "the socket is connected to a link-local peer on another interface"};
  }

  const bool is_automatic = call.lane().settings().transport == TransportMode::kAuto;
  socket.options.port.may_fall_back = is_automatic && !socket.options.transport ? 1 : 0;
  const BindInProgress in_progress(socket);
  Status bound =
      attach::bind_anywhere(socket, {*local, socket.options.transport, socket.options.port});
  if (!bound.ok()) {
    // The kernel forgets SO_RDS_TRANSPORT when the port is at fault.
    if (bound.code() == EINVAL || bound.code() == EADDRINUSE) socket.options.transport.reset();
    return bound;
  }
  remove_unbound_note(call.fd());
  // The bind has worked, whoever else may have the mailbox by now.
  static_cast<void>(call.lock_binding());
  return {};
}

Status connect_socket(Call& call, const sockaddr* name, socklen_t length) {
  if (Status checked = check_name_buffer(name, length); !checked.ok()) return checked;
  const auto family = read_as<sa_family_t>(name);
  if (family != AF_INET && family != AF_INET6) {
    return {EAFNOSUPPORT, "the address family has to be AF_INET or AF_INET6"};
  }
  const std::optional<Endpoint> peer = Endpoint::from(name, length);
  if (!peer) return kBadLength;
  if (!peer->address.is_unicast()) {
    const int ipv4_code = peer->address.ipv4().s_addr == INADDR_ANY ? EDESTADDRREQ : EINVAL;
    return {family == AF_INET ? ipv4_code : EPROTOTYPE,
            "the peer cannot be a wildcard, broadcast or multicast address"};
  }
  if (lacks_scope(peer->address)) return kNoScope;
  if (scopes_clash(peer->address, call.options().local)) {
    return {EINVAL, "the socket is bound to a link-local address on another interface"};
  }
  call.options().connected = peer;
  if (Binding* binding = call.socket().binding()) binding->show_connected(*peer);
  return {};
}

void copy_name(const Endpoint& endpoint, void* name, socklen_t& length) {
  if (length >= sizeof(sockaddr_in) && endpoint.address.is_ipv4()) {
    // The usual case goes field by field, because copying a structure just written stalls.
    auto* bytes = static_cast<std::byte*>(name);
    const auto put = [&](std::size_t offset, auto value) {
      std::memcpy(bytes + offset, &value, sizeof value);
    };
    put(offsetof(sockaddr_in, sin_family), sa_family_t{AF_INET});
    put(offsetof(sockaddr_in, sin_port), htons(endpoint.port));
    put(offsetof(sockaddr_in, sin_addr), endpoint.address.ipv4());
    put(offsetof(sockaddr_in, sin_zero), std::uint64_t{0});
    length = sizeof(sockaddr_in);
    return;
  }
  const SocketAddress whole = endpoint.to_sockaddr();
  if (length > 0) std::memcpy(name, &whole.ipv6, std::min(length, whole.length));
  length = whole.length;
}

Status get_local_name(Call& call, sockaddr* name, socklen_t* length) {
  if (Status checked = check_name_result(name, length); !checked.ok()) return checked;
  const SocketOptions& options = call.options();
  if (options.local) {
    copy_name(*options.local, name, *length);
    return {};
  }
  // An unbound socket's name is all zero but for the family of the peer, if there is one.
  sockaddr_in6 blank{};
  if (options.connected)
    blank.sin6_family = options.connected->address.is_ipv4() ? AF_INET : AF_INET6;
  const socklen_t size = blank.sin6_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  if (*length > 0) std::memcpy(name, &blank, std::min(*length, size));
  *length = size;
  return {};
}

Status get_peer_name(Call& call, sockaddr* name, socklen_t* length) {
  if (!call.options().connected)
    return {ENOTCONN, "the socket has no peer; call rds_connect first"};
  if (Status checked = check_name_result(name, length); !checked.ok()) return checked;
  copy_name(*call.options().connected, name, *length);
  return {};
}

}  // namespace librds
