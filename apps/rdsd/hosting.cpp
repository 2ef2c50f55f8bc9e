#include "apps/rdsd/hosting.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "apps/common/failure.hpp"
#include "apps/common/stop_signal.hpp"
#include "apps/common/transient_host.hpp"
#include "rds/api/library.hpp"
#include "rds/client/daemon.hpp"

namespace librds::tools::rdsd {
namespace {

// The daemon ends when two looks in a row find it unused, so a script's commands can share it.
constexpr std::chrono::milliseconds kTimeBetweenLooks{250};

// The caller holds the library's lock.
Library& start_library() {
  // Each attached socket costs its host three descriptors.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  const Result<Library*> library = Library::get();
  if (!library.ok()) throw Failure(library.status().text());
  return **library;
}

void start_hosting(std::span<const Endpoint> addresses) {
  const std::lock_guard lock(Library::mutex());
  Library& library = start_library();
  for (const Endpoint& address : addresses) {
    const Status hosted =
        attach::host_address(library, Address::from(address.ipv6(), address.scope()));
    if (!hosted.ok()) throw Failure(concat("cannot host ", address.host(), ": ", hosted.text()));
  }
  if (!addresses.empty()) return;
  const Status offered = attach::offer_hosting(library, attach::Daemon::kService);
  if (offered.code() == EADDRINUSE) throw Failure("another rdsd already hosts on demand");
  if (!offered.ok()) throw Failure(offered.text());
}

// systemd holds later services back until this notice, so they find a host and do not become it.
void tell_service_manager() {
  const char* setting = std::getenv("NOTIFY_SOCKET");
  sockaddr_un name{AF_UNIX};
  if (setting == nullptr) return;
  const std::size_t size = std::string_view(setting).copy(name.sun_path, sizeof name.sun_path);
  if (name.sun_path[0] == '@') name.sun_path[0] = '\0';
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  constexpr std::string_view kReady = "READY=1";
  if (::sendto(socket.get(), kReady.data(), kReady.size(), 0, reinterpret_cast<sockaddr*>(&name),
               offsetof(sockaddr_un, sun_path) + size) < 0) {
    fail_system_call("cannot tell NOTIFY_SOCKET that rdsd is ready");
  }
}

// Unlike fmt::print, it does not throw if nobody reads the log any more.
void announce(const std::string& line) { std::fprintf(stderr, "rdsd: %s\n", line.c_str()); }

// Returns false if another transient daemon got there first. That one serves the starter too.
bool offer_transiently() {
  const std::lock_guard lock(Library::mutex());
  Library& library = start_library();
  const Status offered = attach::offer_hosting(library, attach::Daemon::kTransient);
  if (!offered.ok() && offered.code() != EADDRINUSE) throw Failure(offered.text());
  attach::send_log_to_leases(library);
  return offered.ok();
}

void exit_when_unused(const StopSignal& stop) {
  for (bool was_used = true; !stop.wait_for(kTimeBetweenLooks);) {
    const std::lock_guard lock(Library::mutex());
    Library& library = *Library::current();
    const bool is_used = attach::is_in_use(library);
    if (!std::exchange(was_used, is_used) && !is_used) {
      library.drain();
      // With the lock held no newcomer is answered, so each sees a reset and tries again.
      std::_Exit(0);
    }
  }
}

}  // namespace

void serve(std::span<const Endpoint> addresses) {
  const StopSignal stop;
  start_hosting(addresses);
  for (const Endpoint& address : addresses) announce("hosting " + address.host());
  if (addresses.empty()) announce("hosting any address on demand");
  tell_service_manager();
  while (!stop.wait_for(std::chrono::hours(24))) {
  }
  // The library delivers the queues as the process exits.
  announce("delivering what is queued, then exiting");
}

void serve_transiently(Descriptor starter) {
  const auto answer = [&](std::string_view text) {
    ::send(starter.get(), text.data(), text.size(), MSG_NOSIGNAL);
  };
  try {
    const StopSignal stop;
    const bool is_first = offer_transiently();
    answer(kLeaseReady);
    if (!is_first) std::exit(0);
    char nothing = 0;
    ::recv(starter.get(), &nothing, 1, 0);
    exit_when_unused(stop);
  } catch (const std::exception& failure) {
    answer(failure.what());
    std::exit(1);
  }
  std::exit(0);
}

}  // namespace librds::tools::rdsd
