// Options at level SOL_SOCKET. Most mean nothing to RDS, and are left to the real descriptor, which
// checks and stores them as the kernel does for any socket.
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "rds/api/calls.hpp"
#include "rds/io/clock.hpp"

namespace librds {
namespace {

// Half of the smallest sizes that the kernel stores.
constexpr std::uint32_t kSmallestSendLimit = 2304;
constexpr std::uint32_t kSmallestReceiveLimit = 1152;

Status set_on_descriptor(const Call& call, int name, Bytes value) {
  if (::syscall(SYS_setsockopt, call.fd(), SOL_SOCKET, name, value.data(), value.size()) == 0)
    return {};
  return system_failure(concat("cannot set option ", name, " at level SOL_SOCKET"));
}

Status set_buffer(Call& call, int name, Bytes value) {
  const int asked = read_as<int>(value.data());
  std::uint32_t limit = std::min<std::uint32_t>(asked, call.lane().settings().max_buffer);
  if (name == SO_SNDBUFFORCE || name == SO_RCVBUFFORCE) {
    // This has the kernel check the privilege, and a Unix socket ignores its receive buffer.
    if (Status allowed = set_on_descriptor(call, SO_RCVBUFFORCE, value); !allowed.ok())
      return allowed;
    limit = std::clamp(asked, 0, INT_MAX / 2);
  }
  PortOptions options = call.options().port;
  if (name == SO_SNDBUF || name == SO_SNDBUFFORCE) {
    options.send_limit = std::max(limit, kSmallestSendLimit);
  } else {
    options.receive_limit = std::max(limit, kSmallestReceiveLimit);
  }
  return call.configure(options);
}

Duration to_timeout(timeval time) {
  if (time.tv_sec < 0) return Duration::zero();
  if (time.tv_sec == 0 && time.tv_usec == 0) return Waiter::kForever;
  return to_duration(time.tv_sec, std::chrono::microseconds(time.tv_usec));
}

Status set_linger(Call& call, linger value) {
  PortOptions options = call.options().port;
  const std::uint64_t asked_ms = std::uint64_t{static_cast<unsigned>(value.l_linger)} * 1000;
  options.linger_ms = value.l_onoff != 0 ? std::min<std::uint64_t>(asked_ms, UINT32_MAX)
                                         : call.lane().settings().linger.count();
  return call.configure(options);
}

bool is_timestamp(int name) {
  return name == SO_TIMESTAMP_OLD || name == SO_TIMESTAMP_NEW || name == SO_TIMESTAMPNS_OLD ||
         name == SO_TIMESTAMPNS_NEW;
}

std::optional<int> own_value(const SocketOptions& options, int name) {
  if (is_timestamp(name)) return options.timestamp_option == name ? 1 : 0;
  switch (name) {
    case SO_SNDBUF: return 2 * options.port.send_limit;
    case SO_RCVBUF: return 2 * options.port.receive_limit;
    case SO_ZEROCOPY: return options.zerocopy ? 1 : 0;
    case SO_DOMAIN: return AF_RDS;
    default: return std::nullopt;
  }
}

}  // namespace

Status set_timestamps(Call& call, int option, bool on) {
  call.options().timestamp_option = on ? option : 0;
  PortOptions options = call.options().port;
  options.stamps_messages = on ? 1 : 0;
  return call.configure(options);
}

Status set_generic_option(Call& call, int name, Bytes value) {
  if (name != SO_BINDTODEVICE && value.size() < sizeof(int)) {
    return {EINVAL, "the option's value is shorter than an int"};
  }
  if (is_timestamp(name)) return set_timestamps(call, name, read_as<int>(value.data()) != 0);
  switch (name) {
    case SO_SNDBUF:
    case SO_RCVBUF:
    case SO_SNDBUFFORCE:
    case SO_RCVBUFFORCE: return set_buffer(call, name, value);
    case SO_ZEROCOPY: {
      const int on = read_as<int>(value.data());
      if (on != 0 && on != 1) return {EINVAL, "SO_ZEROCOPY is 0 or 1"};
      call.options().zerocopy = on == 1;
      return {};
    }
    // These would disturb the bytes that make the real descriptor readable or unwritable.
    case SO_PEEK_OFF:
    case SO_ATTACH_FILTER:
    case SO_ATTACH_BPF: return {EOPNOTSUPP, "an RDS socket has no use for that option"};
    default: break;
  }

  if (Status stored = set_on_descriptor(call, name, value); !stored.ok()) return stored;
  if (name == SO_LINGER) return set_linger(call, read_as<linger>(value.data()));
  if (name == SO_SNDTIMEO_OLD || name == SO_SNDTIMEO_NEW) {
    call.options().send_timeout = to_timeout(read_as<timeval>(value.data()));
  } else if (name == SO_RCVTIMEO_OLD || name == SO_RCVTIMEO_NEW) {
    call.options().receive_timeout = to_timeout(read_as<timeval>(value.data()));
  }
  return {};
}

Status get_generic_option(Call& call, int name, void* value, socklen_t& length) {
  std::optional<int> own = own_value(call.options(), name);
  if (name == SO_ERROR) {
    const Port* port = call.socket().port();
    const bool failed =
        port != nullptr ? call.socket().binding()->has_failed() : call.options().local.has_value();
    own = failed ? EHOSTDOWN : 0;
  }
  if (!own) {
    if (::syscall(SYS_getsockopt, call.fd(), SOL_SOCKET, name, value, &length) == 0) return {};
    return system_failure(concat("cannot get option ", name, " at level SOL_SOCKET"));
  }
  if (value == nullptr && length > 0) return kNullPointer;
  length = std::min<socklen_t>(length, sizeof *own);
  if (length > 0) std::memcpy(value, &*own, length);
  return {};
}

}  // namespace librds
