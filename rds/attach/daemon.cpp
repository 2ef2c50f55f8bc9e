#include "rds/attach/daemon.hpp"

#include "rds/attach/host.hpp"
#include "rds/engine/clock.hpp"

namespace librds::attach {
namespace {

constexpr std::chrono::seconds kPatienceForLease{30};
constexpr std::chrono::seconds kPatienceForYield{10};
constexpr std::chrono::milliseconds kPauseBeforeAskingAgain{5};

Status check_can_host(Library& library) {
  if (library.engine().settings().transport != TransportMode::kLoop)
    return library.attach_group().status();
  return {EINVAL, "nothing can attach with RDS_TRANSPORT=loop"};
}

// The socket that has the address's name. It releases the lock while it asks.
Result<UniqueFd> ask_to_yield(Library& library, const Address& address, std::uint32_t flags) {
  const Settings& settings = library.engine().settings();
  const Request request{
      .operation = Operation::kYield, .flags = flags, .allow = allow_digest(settings)};
  const Result<HostConnection> connection =
      HostConnection::open(node_name(settings.tcp_port, address));
  if (!connection.ok()) return connection.status();
  const Unlocked unlocked(Library::mutex());
  Result<Answer> answer = connection->ask(request, {}, clock_now() + kPatienceForYield);
  if (!answer.ok()) return answer.status();
  return std::move(answer->descriptors[0]);
}

// Hosts the address, if need be in place of the process that does.
Status take_address(Library& library, const Address& address, std::uint32_t flags) {
  Status hosted(EEXIST, "");
  for (const Time end = clock_now() + kPatienceForYield; clock_now() < end;) {
    if (flags != kOnlyIfDaemons) hosted = library.host().host(address);
    if (hosted.code() == EEXIST) {
      Result<UniqueFd> name = ask_to_yield(library, address, flags);
      const int code = name.status().code();
      if (name.ok()) {
        flags = 0;
        hosted = library.host().host(address, {}, std::move(*name));
      } else if (code == ECONNREFUSED && flags == kOnlyIfDaemons) {
        return {};
      } else if (code != EAGAIN && code != ECONNRESET && code != ECONNREFUSED) {
        return {EADDRINUSE, concat("another process hosts ", address, ": ", name.status().text())};
      }
    }
    // A host that has just been killed can lose its name a moment before its ports.
    const bool may_pass =
        hosted.code() == EEXIST ||
        (hosted.code() == EADDRINUSE && has_heirs(library.engine().settings().tcp_port, address));
    if (!may_pass) break;
    const Unlocked unlocked(Library::mutex());
    std::this_thread::sleep_for(kPauseBeforeAskingAgain);
  }
  library.engine().flush();
  return hosted.code() == EEXIST ? Status(EADDRINUSE, concat("another process hosts ", address))
                                 : hosted;
}

}  // namespace

Status host_address(Library& library, const Address& address) {
  if (Status allowed = check_can_host(library); !allowed.ok()) return allowed;
  if (!address.is_unicast()) return {EINVAL, concat(address, " is not the address of one host")};
  library.host().act_as_daemon();
  return take_address(library, address, 0);
}

Status offer_hosting(Library& library, Daemon kind) {
  if (Status allowed = check_can_host(library); !allowed.ok()) return allowed;
  if (kind == Daemon::kTransient) return library.host().offer(kind);
  library.host().act_as_daemon();
  if (Status offered = library.host().offer(kind); !offered.ok()) return offered;
  for (const std::string& name : list_node_names(library.engine().settings().tcp_port)) {
    const std::optional<Address> address = Address::parse(name.substr(name.rfind('/') + 1));
    if (!address || library.host().hosts(*address)) continue;
    const Status taken = take_address(library, *address, kOnlyIfDaemons);
    if (!taken.ok()) library.engine().context().log().info(taken.text());
  }
  return {};
}

bool is_in_use(Library& library) { return library.host().is_in_use(); }

void send_log_to_leases(Library& library) {
  library.engine().context().log().set_sink([&library](LogLevel level, std::string_view text) {
    LogLine line{level};
    text.copy(line.text.data(), line.text.size() - 1);
    library.host().tell_leases(line);
  });
}

bool copy_log(const UniqueFd& lease, LogLevel level) {
  for (;;) {
    LogLine line;
    const ssize_t size = receive_packet(lease.get(), std::as_writable_bytes(std::span(&line, 1)));
    if (size <= 0) return size < 0 && errno == EAGAIN;
    line.text.back() = '\0';
    if (line.level <= level) log_to_stderr(line.level, line.text.data());
  }
}

Result<UniqueFd> lease_daemon(const Settings& settings, Daemon kind) {
  Result<HostConnection> connection = HostConnection::open(daemon_name(settings, kind));
  if (!connection.ok()) return connection.status();
  const Result<std::optional<gid_t>> group = find_group(settings.attach_group);
  if (Status trusted = connection->check_host(group.ok() ? *group : std::nullopt); !trusted.ok())
    return trusted;
  const Result<Answer> answer = connection->ask({}, {}, clock_now() + kPatienceForLease);
  if (!answer.ok()) return answer.status();
  return connection->release();
}

}  // namespace librds::attach
