#include "rds/io/signals.hpp"

#include <pthread.h>

namespace librds {
namespace {

bool interrupts(int signal) {
  struct sigaction action {};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
         action.sa_handler != SIG_IGN && (action.sa_flags & SA_RESTART) == 0;
}

}  // namespace

BlockedSignals::BlockedSignals() {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before_);
}

BlockedSignals::~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

bool BlockedSignals::will_interrupt() const {
  sigset_t pending;
  sigemptyset(&pending);
  if (::sigpending(&pending) != 0 || sigisemptyset(&pending) == 1) return false;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (sigismember(&pending, signal) == 1 && sigismember(&before_, signal) == 0 &&
        interrupts(signal)) {
      return true;
    }
  }
  return false;
}

}  // namespace librds
