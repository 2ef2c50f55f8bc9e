#include "rds/client/daemon.hpp"

#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

constexpr std::chrono::seconds kPatienceForLease{30};
constexpr std::chrono::seconds kPatienceForYield{10};
constexpr std::chrono::milliseconds kPauseBeforeAskingAgain{5};

Status check_can_host(Client& client) {
  if (client.lane().settings().transport != TransportMode::kLoop)
    return client.attach_group().status();
  return {EINVAL, "nothing can attach with RDS_TRANSPORT=loop"};
}

// Returns the listening socket that has the address's name. This releases the lock while it asks.
Result<UniqueFd> ask_to_yield(Client& client, const Address& address, std::uint32_t flags) {
  const Settings& settings = client.lane().settings();
  const Request request{
      .operation = Operation::kYield, .flags = flags, .terms = client.lane().context().terms()};
  const Result<HostConnection> connection =
      HostConnection::open(node_name(settings.tcp_port, address));
  if (!connection.ok()) return connection.status();
  const Unlocked unlocked(client.lane().mutex());
  Result<Answer> answer = connection->ask(request, {}, clock_now() + kPatienceForYield);
  if (!answer.ok()) return answer.status();
  return std::move(answer->descriptors[0]);
}

// Hosts the address, if need be in place of the process that does.
Status take_address(Client& client, const Address& address, std::uint32_t flags) {
  Status hosted(EEXIST, "");
  for (const Time end = clock_now() + kPatienceForYield; clock_now() < end;) {
    if (flags != kOnlyIfDaemons) hosted = client.host().host(address);
    if (hosted.code() == EEXIST) {
      Result<UniqueFd> name = ask_to_yield(client, address, flags);
      const int code = name.status().code();
      if (name.ok()) {
        flags = 0;
        hosted = client.host().host(address, {}, std::move(*name));
      } else if (code == ECONNREFUSED && flags == kOnlyIfDaemons) {
        return {};
      } else if (code != EAGAIN && code != ECONNRESET && code != ECONNREFUSED) {
        return {EADDRINUSE, concat("another process hosts ", address, ": ", name.status().text())};
      }
    }
    // A host that has just been killed can lose its name a moment before its ports.
    const bool may_pass =
        hosted.code() == EEXIST ||
        (hosted.code() == EADDRINUSE && has_heirs(client.lane().settings().tcp_port, address));
    if (!may_pass) break;
    const Unlocked unlocked(client.lane().mutex());
    std::this_thread::sleep_for(kPauseBeforeAskingAgain);
  }
  client.lane().flush();
  return hosted.code() == EEXIST ? Status(EADDRINUSE, concat("another process hosts ", address))
                                 : hosted;
}

}  // namespace

std::span<const Daemon> daemons_to_ask(const Settings& settings) {
  static constexpr std::array kDaemons{Daemon::kService, Daemon::kTransient};
  return std::span(kDaemons).first(settings.host == HostMode::kNever ? 2 : 1);
}

Status host_address(Client& client, const Address& address) {
  if (Status allowed = check_can_host(client); !allowed.ok()) return allowed;
  if (!address.is_unicast()) return {EINVAL, concat(address, " is not the address of one host")};
  client.host().act_as_daemon();
  return take_address(client, address, 0);
}

Status offer_hosting(Client& client, Daemon kind) {
  if (Status allowed = check_can_host(client); !allowed.ok()) return allowed;
  if (kind == Daemon::kTransient) return client.host().offer(kind);
  client.host().act_as_daemon();
  if (Status offered = client.host().offer(kind); !offered.ok()) return offered;
  for (const std::string& name : list_node_names(client.lane().settings().tcp_port)) {
    const std::optional<Address> address = address_in_name(name);
    if (!address || client.host().hosts(*address)) continue;
    const Status taken = take_address(client, *address, kOnlyIfDaemons);
    if (!taken.ok()) client.lane().context().log().info(taken.text());
  }
  return {};
}

bool is_in_use(Client& client) { return client.host().is_in_use(); }

void send_log_to_leases(Client& client) {
  client.lane().context().log().set_sink([&client](LogLevel level, std::string_view text) {
    LogLine line{level};
    text.copy(line.text.data(), line.text.size() - 1);
    client.host().tell_leases(line);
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
