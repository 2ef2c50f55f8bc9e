#include "apps/rds-run/init.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>

#include "apps/common/failure.hpp"

namespace librds::tools::run {
namespace {

// How long the other processes get after SIGTERM, which one of them may ignore.
constexpr std::chrono::seconds kTimeToEnd{10};

int shell_status(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int wait_for_program(pid_t program, const sigset_t& signals) {
  for (;;) {
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == program) return shell_status(status);
    }
    siginfo_t signal{};
    if (::sigwaitinfo(&signals, &signal) < 0 || signal.si_signo == SIGCHLD) continue;
    // A signal from the terminal goes to the whole process group, so the program has it already.
    // The exception is a hang-up, which only the session's leader gets.
    const bool has_reached_it = signal.si_code == SI_KERNEL && signal.si_signo != SIGHUP;
    if (!has_reached_it) ::kill(program, signal.si_signo);
  }
}

void end_other_processes() {
  ::kill(-1, SIGTERM);
  ::kill(-1, SIGCONT);
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  const auto end = std::chrono::steady_clock::now() + kTimeToEnd;
  for (pid_t ended = 0; ended >= 0 && std::chrono::steady_clock::now() < end;) {
    const timespec second{1, 0};
    ended = ::waitpid(-1, nullptr, WNOHANG);
    if (ended == 0) ::sigtimedwait(&child, nullptr, &second);
  }
}

}  // namespace

int run_as_init(const std::function<int()>& program) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, &before);
  // If SIGCHLD stayed ignored, the kernel would discard the program's exit status.
  const auto child_action = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = ::fork();
  if (child < 0) fail_system_call("cannot start a process");
  if (child == 0) {
    std::signal(SIGCHLD, child_action);
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    return program();
  }
  const int status = wait_for_program(child, all);
  end_other_processes();
  return status;
}

}  // namespace librds::tools::run
