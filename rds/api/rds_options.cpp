// Options at level SOL_RDS, and the ioctls.
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rds/api/calls.hpp"
#include "rds/client/info.hpp"

namespace librds {
namespace {

// SO_RDS_TRANSPORT has two numbers, because Oracle's kernels give Linux's to RDS_CONN_RESET.
constexpr int kLinuxTransportOption = 8;
constexpr int kOraclesTransportOption = 9;

const Status kWrongLength(EINVAL, "the option's value has the wrong length");

Status unknown_option(int name) {
  return {ENOPROTOOPT,
          concat("option ", name, " at level SOL_RDS does not exist in that direction")};
}

Status cancel_sent_to(Call& call, Bytes value) {
  Port* port = call.socket().port();
  if (port == nullptr) return call.socket().absence();
  if (value.size() < sizeof(sockaddr_in)) return kWrongLength;
  // As in the kernel the length picks the layout, and the family is not read.
  if (value.size() < sizeof(sockaddr_in6)) {
    const auto name = read_as<sockaddr_in>(value.data());
    return port->cancel({Address::from(name.sin_addr), ntohs(name.sin_port)});
  }
  const auto name = read_as<sockaddr_in6>(value.data());
  const std::uint32_t scope =
      name.sin6_scope_id != 0 ? name.sin6_scope_id : port->local().address.scope;
  return port->cancel({Address::from(name.sin6_addr, scope), ntohs(name.sin6_port)});
}

// A destination of all zeros stands for every peer.
template <typename Reset>
Status reset_connections(Call& call, Bytes value) {
  if (value.size() != sizeof(Reset)) return kWrongLength;
  Port* port = call.socket().port();
  if (port == nullptr) return call.socket().absence();
  const auto reset = read_as<Reset>(value.data());
  const Address local = port->local().address;
  const auto address_of = [&](const auto& raw) {
    return Address::from(Address::from(raw).ipv6(), local.scope);
  };
  if (address_of(reset.src) != local) {
    return {EADDRNOTAVAIL,
            concat("a socket can reset only the connections of its own address, ", local)};
  }
  std::optional<Address> peer;
  if (address_of(reset.dst) != address_of(decltype(reset.dst){})) peer = address_of(reset.dst);
  if (peer && !peer->is_unicast()) return {EINVAL, "the destination is no peer's address"};
  call.lane().update_time();
  Status done = port->reset_connections(peer, reset.tos);
  if (call.socket().port() != nullptr && call.socket().binding()->is_hosted_here())
    call.lane().flush();
  return done;
}

Status choose_transport(Call& call, Bytes value) {
  if (call.options().transport) return {EOPNOTSUPP, "the socket's transport is already chosen"};
  if (value.size() != sizeof(int)) return kWrongLength;
  const int number = read_as<int>(value.data());
  if (number != RDS_TRANS_IB && number != RDS_TRANS_TCP) {
    return {number == RDS_TRANS_GAP ? ENOPROTOOPT : EINVAL,
            "SO_RDS_TRANSPORT is RDS_TRANS_IB or RDS_TRANS_TCP"};
  }
  const TransportMode excluding =
      number == RDS_TRANS_IB ? TransportMode::kTcp : TransportMode::kRdma;
  if (call.lane().settings().transport == excluding) {
    return {ENOPROTOOPT, "RDS_TRANSPORT rules out that transport"};
  }
  call.options().transport = static_cast<TransportKind>(number);
  return {};
}

Status set_trace(Call& call, Bytes value) {
  // EFAULT is the kernel's answer to each of these.
  if (value.size() != sizeof(rds_rx_trace_so)) return {EFAULT, kWrongLength.text()};
  const auto trace = read_as<rds_rx_trace_so>(value.data());
  if (trace.rx_traces > RDS_MSG_RX_DGRAM_TRACE_MAX)
    return {EFAULT, "a trace has at most 3 positions"};
  call.options().trace = {};
  for (const std::uint8_t position : std::span(trace.rx_trace_pos, trace.rx_traces)) {
    if (position >= RDS_MSG_RX_DGRAM_TRACE_MAX) return {EFAULT, "a trace position is 0, 1 or 2"};
  }
  call.options().trace = trace;
  return {};
}

Status set_port_option(Call& call, int name, Bytes value) {
  if (value.size() < sizeof(int)) return kWrongLength;
  const int number = read_as<int>(value.data());
  PortOptions options = call.options().port;
  if (name == RDS_RECVERR) {
    options.reports_errors = number != 0 ? 1 : 0;
  } else if (name == RDS_CONG_MONITOR) {
    options.monitors_congestion = number != 0 ? 1 : 0;
  } else if (name == RDS_PORT_EVENTS) {
    options.watches_ports = number != 0 ? 1 : 0;
  } else if (name == RDS_OWN_PATH) {
    options.owns_path = number != 0 ? 1 : 0;
    if (call.options().has_sent && options.owns_path != call.options().port.owns_path) {
      return {EINVAL, "RDS_OWN_PATH can be changed only before the socket's first send"};
    }
  } else if (number < 0) {
    return {EINVAL, "the option's value cannot be negative; 0 turns it off"};
  } else {
    (name == RDS_PEER_EVENTS ? options.peer_timeout_ms : options.peer_send_limit) = number;
  }
  return call.configure(options);
}

Result<int> get_unacked(Call& call, void* value, socklen_t& length) {
  if (length < sizeof(rds_peer_unacked)) return kWrongLength;
  if (value == nullptr) return kNullPointer;
  auto query = read_as<rds_peer_unacked>(value);
  const std::optional<Endpoint> peer = Endpoint::from(&query.peer.any, sizeof query.peer);
  if (!peer) return Status(EINVAL, "the peer has to be a sockaddr_in or a sockaddr_in6");
  Port* port = call.socket().port();
  if (port == nullptr) return call.socket().absence();
  const Result<Unacked> unacked = port->unacked(peer->address);
  if (!unacked.ok()) return unacked.status();
  query.messages = unacked->messages;
  query.bytes = unacked->bytes;
  length = sizeof query;
  std::memcpy(value, &query, sizeof query);
  return 0;
}

Result<int> get_info(Call& call, int name, std::size_t record_size, void* value,
                     socklen_t& length) {
  const std::vector<std::byte> records = collect_info(call.socket().client(), name);
  const socklen_t room = std::exchange(length, records.size());
  if (records.size() > room)
    return Status(ENOSPC, "the buffer is too small; the length says what is needed");
  if (value == nullptr && room > 0) return Status(EAGAIN, kNullPointer.text());
  if (!records.empty()) std::memcpy(value, records.data(), records.size());
  return static_cast<int>(record_size);
}

Status set_tos(Call& call, std::uint8_t tos) {
  const SocketOptions& options = call.options();
  if (!options.transport || options.transport == TransportKind::kLoop) {
    return {ENOTTY, "a TOS needs the RDMA or TCP transport; bind, or set SO_RDS_TRANSPORT, first"};
  }
  if (options.port.tos != 0 || options.has_sent) {
    return {EINVAL, "the TOS can be set once, and only before the first send"};
  }
  PortOptions changed = options.port;
  changed.tos = options.transport == TransportKind::kRdma ? tos : 0;
  return call.configure(changed);
}

}  // namespace

Status set_rds_option(Call& call, int name, Bytes value) {
  if (is_waiting_option(name)) {
    if (value.size() < sizeof(int)) return kWrongLength;
    return set_waiting_option(call, name, read_as<int>(value.data()));
  }
  switch (name) {
    case RDS_CANCEL_SENT_TO: return cancel_sent_to(call, value);
    case RDS_GET_MR:
      if (value.size() != sizeof(rds_get_mr_args)) return kWrongLength;
      return register_region(call, read_as<rds_get_mr_args>(value.data())).status();
    case RDS_GET_MR_FOR_DEST: {
      if (value.size() != sizeof(rds_get_mr_for_dest_args)) return kWrongLength;
      const auto arguments = read_as<rds_get_mr_for_dest_args>(value.data());
      return register_region(call, {arguments.vec, arguments.cookie_addr, arguments.flags})
          .status();
    }
    case RDS_FREE_MR:
      if (value.size() != sizeof(rds_free_mr_args)) return kWrongLength;
      return free_region(call, read_as<rds_free_mr_args>(value.data()));
    case RDS_RECVERR:
    case RDS_CONG_MONITOR:
    case RDS_OWN_PATH:
    case RDS_PORT_EVENTS:
    case RDS_PEER_EVENTS:
    case RDS_PEER_SNDBUF: return set_port_option(call, name, value);
    case kLinuxTransportOption:
      if (value.size() == sizeof(rds_reset)) return reset_connections<rds_reset>(call, value);
      [[fallthrough]];
    case kOraclesTransportOption: return choose_transport(call, value);
    case RDS6_CONN_RESET: return reset_connections<rds6_reset>(call, value);
    case SO_RDS_INQ:
      if (value.size() < sizeof(int)) return kWrongLength;
      call.options().reports_unread_bytes = read_as<int>(value.data()) != 0;
      return {};
    case SO_RDS_MSG_RXPATH_LATENCY: return set_trace(call, value);
    case SO_TIMESTAMP_OLD:
    case SO_TIMESTAMP_NEW:
      if (value.size() != sizeof(int)) return {EFAULT, kWrongLength.text()};
      return set_timestamps(call, name, read_as<int>(value.data()) != 0);
    default: return unknown_option(name);
  }
}

Result<int> get_rds_option(Call& call, int name, void* value, socklen_t& length) {
  if (const std::size_t size = info_record_size(name))
    return get_info(call, name, size, value, length);
  const SocketOptions& options = call.options();
  int number = 0;
  switch (name) {
    case RDS_RECVERR: number = options.port.reports_errors; break;
    case RDS_PEER_EVENTS: number = static_cast<int>(options.port.peer_timeout_ms); break;
    case RDS_PEER_SNDBUF: number = static_cast<int>(options.port.peer_send_limit); break;
    case SO_RDS_INQ: number = options.reports_unread_bytes ? 1 : 0; break;
    case kLinuxTransportOption:
    case kOraclesTransportOption:
      number = options.transport ? static_cast<int>(*options.transport) : RDS_TRANS_NONE;
      break;
    case RDS_PEER_UNACKED: return get_unacked(call, value, length);
    case RDS_PORT_EVENTS: number = static_cast<int>(options.port.watches_ports); break;
    case RDS_OWN_PATH: number = options.port.owns_path; break;
    case RDS_PEER_WRITABLE:
      if (Status checked = check_send(call, value, length); !checked.ok()) return checked;
      return 0;
    default:
      if (!is_waiting_option(name)) return unknown_option(name);
  }
  if (length < sizeof number) return kWrongLength;
  if (value == nullptr) return kNullPointer;
  if (is_waiting_option(name)) {
    Result<int> found = get_waiting_option(call, name);
    if (!found.ok()) return found;
    number = *found;
  }
  length = sizeof number;
  std::memcpy(value, &number, sizeof number);
  return 0;
}

Result<int> control_device(Call& call, unsigned long request, void* argument) {
  switch (static_cast<unsigned>(request)) {
    case SIOCRDSSETTOS:
      if (argument == nullptr) return kNullPointer;
      if (Status set = set_tos(call, read_as<std::uint8_t>(argument)); !set.ok()) return set;
      return 0;
    case SIOCRDSGETTOS:
      if (argument == nullptr) return kNullPointer;
      *static_cast<std::uint8_t*>(argument) = call.options().port.tos;
      return 0;
    case FIONREAD:
    case SIOCOUTQ:
    case SIOCATMARK:
    case SIOCPROTOPRIVATE + 2 ... SIOCPROTOPRIVATE + 15:
      return Status(ENOTTY, "an RDS socket does not have that ioctl");
    default: break;
  }
  // What is left applies to any socket, such as FIONBIO and the interface queries.
  return control_any_device(call.fd(), request, argument);
}

Result<int> control_any_device(int fd, unsigned long request, void* argument) {
  const long result = ::syscall(SYS_ioctl, fd, request, argument);
  if (result < 0) return system_failure("the ioctl failed");
  return static_cast<int>(result);
}

}  // namespace librds
