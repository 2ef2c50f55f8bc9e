#include "apps/rds-run/transient_daemon.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "apps/common/failure.hpp"
#include "apps/common/library_settings.hpp"
#include "apps/common/transient_host.hpp"
#include "rds/base/settings_environment.hpp"
#include "rds/base/unix_name.hpp"

namespace librds::tools::run {
namespace {

// The lease's descriptor is kept clear of the numbers that programs and shell scripts choose.
constexpr int kLeaseNumber = 117;

// Whether the user, or an rds-run further up, has said if this process hosts or attaches.
bool has_host_mode() {
  const Environment environment = process_environment();
  return setting::find(environment, "RDS_HOST") || setting::find(environment, "RDS_DEFAULT_HOST");
}

// This leaves RDS_HOST alone: a program may use that name for its database server, and a child may
// still set it to choose another mode.
void only_attach_by_default() {
  if (::setenv("LIBRDS_DEFAULT_HOST", "never", 1) != 0) {
    fail_system_call("cannot set LIBRDS_DEFAULT_HOST");
  }
}

// Prefers the rdsd beside this program, which is of the same release.
std::string find_rdsd() {
  std::error_code error;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("rdsd");
  return !error && ::access(beside.c_str(), X_OK) == 0 ? beside : "rdsd";
}

// The result is never 0, 1 or 2, even if this process was started with those closed.
Descriptor moved_up(int fd) {
  const Descriptor original(fd);
  Descriptor moved(::fcntl(fd, F_DUPFD_CLOEXEC, kLeaseNumber));
  if (!moved) moved = Descriptor(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!moved) fail_system_call("cannot create a descriptor for rdsd");
  return moved;
}

void name_as_lease(const Descriptor& end) {
  struct stat file {};
  ::fstat(end.get(), &file);
  UnixName name(fmt::format("{}{}", kLeaseNamePrefix, file.st_ino));
  if (::bind(end.get(), name.get(), name.length) != 0) {
    fail_system_call("cannot name the connection to rdsd");
  }
}

// The process that this starts forks and ends at once, so the program inherits no child.
void launch(const std::string& program, Descriptor input) {
  std::string name = "rdsd";
  std::string option(kTransientOption);
  const std::array<char*, 3> words{name.data(), option.data(), nullptr};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int error = ::posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  pid_t pid = 0;
  if (error == 0) {
    error = ::posix_spawnp(&pid, program.c_str(), &actions, nullptr, words.data(), environ);
  }
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw Failure(fmt::format(
        "cannot start {}: {}; install it beside this program or on PATH, or set LIBRDS_HOST=auto "
        "to do without",
        program, std::generic_category().message(error)));
  }
  TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
}

}  // namespace

Descriptor use_transient_daemon() {
  if (uses_loop_transport() || has_host_mode()) return {};
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_system_call("cannot create a descriptor for rdsd");
  }
  Descriptor lease = moved_up(ends[0]);
  Descriptor other_end = moved_up(ends[1]);
  name_as_lease(other_end);
  const std::string program = find_rdsd();
  launch(program, std::move(other_end));

  std::array<char, 1024> text{};
  const ssize_t size = TEMP_FAILURE_RETRY(::recv(lease.get(), text.data(), text.size(), 0));
  if (size <= 0) throw Failure(fmt::format("{} ended without an answer", program));
  const std::string answer(text.data(), size);
  if (answer != kLeaseReady) throw Failure(answer);
  only_attach_by_default();
  ::fcntl(lease.get(), F_SETFD, 0);
  return lease;
}

}  // namespace librds::tools::run
