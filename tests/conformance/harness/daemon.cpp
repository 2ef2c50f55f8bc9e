#include "tests/conformance/harness/daemon.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/conformance/harness/observe.hpp"

namespace conformance {
namespace {

// Empty at the end of the output.
std::string read_line(int fd) {
  std::string line;
  while (!line.ends_with('\n')) {
    char letter = 0;
    const ssize_t size = read(fd, &letter, 1);
    if (size == 0 || (size < 0 && errno != EINTR)) break;
    line.append(size > 0 ? 1 : 0, letter);
  }
  return line;
}

}  // namespace

void Daemon::start() {
  std::array<int, 2> ends{};
  must(outcome(pipe2(ends.data(), O_CLOEXEC)), "pipe");
  output_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  // It would otherwise hold the suite's sockets, and keep their ports bound.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::vector<char*> settings;
  for (char** setting = environ; *setting != nullptr; ++setting) {
    if (!std::string_view(*setting).starts_with("RDS_HOST=")) settings.push_back(*setting);
  }
  settings.push_back(nullptr);
  const std::array<char*, 2> arguments{program_.data(), nullptr};
  const int error =
      posix_spawn(&pid_, program_.c_str(), &actions, nullptr, arguments.data(), settings.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  must(-error, "start rdsd");
  for (std::string line; !(line = read_line(output_)).starts_with("rdsd: hosting");) {
    if (line.empty()) throw std::runtime_error("rdsd has ended");
    std::fputs(line.c_str(), stdout);
  }
}

void Daemon::kill() {
  if (pid_ <= 0) return;
  ::kill(pid_, SIGKILL);
  for (std::string line; !(line = read_line(output_)).empty();) std::fputs(line.c_str(), stdout);
  close(output_);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
}

void Daemon::replace() {
  kill();
  start();
  ++times_replaced_;
}

}  // namespace conformance
