#include "apps/rdsd/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "apps/common/failure.hpp"
#include "apps/common/stop_signal.hpp"
#include "apps/common/transient_host.hpp"
#include "apps/rdsd/hosting.hpp"
#include "rds/api/configuration.hpp"
#include "rds/attach/credentials.hpp"
#include "rds/client/daemon.hpp"

namespace librds::tools::rdsd {
namespace {

using namespace std::chrono_literals;

constexpr int kMostStarts = 100;
constexpr auto kPauseBetweenStarts = 20ms;

void point_at_nothing(std::initializer_list<int> descriptors) {
  // "/" stands in for /dev/null, which a bare container may lack.
  const Descriptor nothing(
      ::fcntl(Descriptor(::open("/", O_PATH)).get(), F_DUPFD, STDERR_FILENO + 1));
  for (const int fd : descriptors) ::dup2(nothing.get(), fd);
}

// Forks, and returns false in the parent. The child starts a session, so that Ctrl-C reaches only
// the launcher, and moves to /, so that it keeps no file system busy.
bool detach(const char* name) {
  const pid_t child = ::fork();
  if (child < 0) fail_system_call("cannot start a process for rdsd");
  if (child > 0) return false;
  ::setsid();
  ::prctl(PR_SET_NAME, name);
  if (::chdir("/") != 0) fail_system_call("rdsd cannot enter /");
  return true;
}

// The daemon stays for at least as long as the returned descriptor is open.
Descriptor start_daemon() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
    fail_system_call("cannot create a descriptor for rdsd");
  }
  Descriptor ours(ends[0]);
  if (const Descriptor theirs(ends[1]); detach("rdsd")) {
    ::dup2(theirs.get(), STDIN_FILENO);
    point_at_nothing({STDERR_FILENO});
    ::closefrom(STDERR_FILENO + 1);
    serve_transiently(Descriptor(STDIN_FILENO));
  }
  std::array<char, 1024> text{};
  const ssize_t size = ::recv(ours.get(), text.data(), text.size(), 0);
  if (size <= 0) throw Failure("rdsd died as it started");
  if (const std::string answer(text.data(), size); answer != kLeaseReady) throw Failure(answer);
  return ours;
}

UniqueFd lease_transient_daemon(const Settings& settings) {
  Descriptor started;
  for (int starts = 0;; ++starts) {
    Result<UniqueFd> lease = attach::lease_daemon(settings, attach::Daemon::kTransient);
    if (lease.ok()) return std::move(*lease);
    // These two errors mean that there is no daemon, or that it was just exiting.
    const int code = lease.status().code();
    if ((code != ECONNREFUSED && code != ECONNRESET) || starts == kMostStarts) {
      throw Failure(concat("cannot use the transient rdsd: ", lease.status().text()));
    }
    if (starts > 0) std::this_thread::sleep_for(kPauseBetweenStarts);
    started = start_daemon();
  }
}

void answer_launcher(std::string_view text) {
  ::send(STDIN_FILENO, text.data(), text.size(), MSG_NOSIGNAL);
}

class Keeper {
 public:
  explicit Keeper(Settings settings)
      : settings_(std::move(settings)),
        launcher_(static_cast<int>(
            ::syscall(SYS_pidfd_open, attach::Credentials::of_peer(STDIN_FILENO).pid, 0))),
        daemon_(lease_transient_daemon(settings_)) {
    // Without a pidfd the launcher's exit cannot be seen, so let go of its stderr now.
    if (!launcher_) point_at_nothing({STDERR_FILENO});
  }

  void run() {
    for (;;) {
      std::array<pollfd, 4> fds{{{daemon_.get(), POLLIN},
                                 {launcher_.get(), POLLIN},
                                 {STDIN_FILENO, 0},
                                 {is_stopping_ ? -1 : stop_.fd(), POLLIN}}};
      if (::poll(fds.data(), fds.size(), -1) < 0) continue;
      const bool daemon_lives = attach::copy_log(daemon_, settings_.log);
      if (fds[1].revents != 0) forget_launcher();
      if (fds[2].revents != 0) return;
      // When a container ends the daemon is stopping too, so stay to copy its last log lines.
      is_stopping_ |= stop_.wait_for(0s);
      if (is_stopping_ && (!daemon_lives || !daemon_is_visible())) return;
      if (!daemon_lives) replace_daemon();
    }
  }

 private:
  void forget_launcher() {
    launcher_ = {};
    point_at_nothing({STDERR_FILENO});
  }

  bool daemon_is_visible() const { return attach::Credentials::of_peer(daemon_.get()).pid != 0; }

  void replace_daemon() {
    daemon_.reset();
    daemon_ = lease_transient_daemon(settings_);
    if (settings_.log < LogLevel::kWarning) return;
    log_to_stderr(LogLevel::kWarning, "the transient rdsd ended, and a new one has started");
  }

  Settings settings_;
  StopSignal stop_;
  bool is_stopping_ = false;
  Descriptor launcher_;  // A pidfd, which is readable once the launcher has exited
  UniqueFd daemon_;
};

}  // namespace

int keep_transient_host() {
  if (attach::Credentials::of_peer(STDIN_FILENO).pid == 0) {
    throw UsageError(concat(kTransientOption, " is only for rds-run to pass"));
  }
  ::closefrom(STDERR_FILENO + 1);
  point_at_nothing({STDOUT_FILENO});
  if (::fcntl(STDERR_FILENO, F_GETFD) < 0) point_at_nothing({STDERR_FILENO});
  std::signal(SIGCHLD, SIG_IGN);

  std::optional<Keeper> keeper;
  try {
    // The daemon starts after this process has left the directory of any relative path.
    Result<Settings> settings = read_inheritable_settings();
    if (!settings.ok()) throw Failure(settings.status().text());
    // An rdsd that runs as a service is preferred. It has a log and a supervisor of its own.
    if (!attach::lease_daemon(*settings, attach::Daemon::kService).ok()) {
      if (!detach("rdsd-lease")) return 0;
      keeper.emplace(std::move(*settings));
    }
  } catch (const std::exception& failure) {
    answer_launcher(failure.what());
    return 1;
  }
  answer_launcher(kLeaseReady);
  if (keeper) keeper->run();
  return 0;
}

}  // namespace librds::tools::rdsd
