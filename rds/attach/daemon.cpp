#include "rds/attach/daemon.hpp"

#include "rds/attach/host.hpp"
#include "rds/engine/clock.hpp"

namespace librds::attach {
namespace {

constexpr std::chrono::seconds kPatienceForLease{30};

Status check_can_host(Library& library) {
  if (library.engine().settings().transport != TransportMode::kLoop)
    return library.attach_group().status();
  return {EINVAL, "nothing can attach with RDS_TRANSPORT=loop"};
}

}  // namespace

Status host_address(Library& library, const Address& address) {
  if (Status allowed = check_can_host(library); !allowed.ok()) return allowed;
  if (!address.is_unicast()) return {EINVAL, concat(address, " is not the address of one host")};
  const Status hosted = library.host().host(address);
  library.engine().flush();
  return hosted.code() == EEXIST ? Status(EADDRINUSE, hosted.text()) : hosted;
}

Status offer_hosting(Library& library, Daemon kind) {
  if (Status allowed = check_can_host(library); !allowed.ok()) return allowed;
  return library.host().offer(kind);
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
  const Result<Answer> answer = connection->ask({}, -1, clock_now() + kPatienceForLease);
  if (!answer.ok()) return answer.status();
  return connection->release();
}

}  // namespace librds::attach
