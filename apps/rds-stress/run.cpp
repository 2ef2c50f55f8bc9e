#include "apps/rds-stress/run.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <cstdlib>

#include "apps/common/failure.hpp"
#include "apps/common/library_settings.hpp"
#include "apps/common/stop_signal.hpp"
#include "apps/rds-stress/control.hpp"
#include "apps/rds-stress/report.hpp"
#include "apps/rds-stress/team.hpp"

namespace librds::tools::stress {
namespace {

// A run that ends in this much silence has failed. At depth 1, silence is the only sign of a loss.
constexpr std::uint32_t kStallSeconds = 10;

enum class Ending : std::uint8_t { kNone, kTimeUp, kSignal, kOtherSide, kTaskFailed, kAborted };

class Run {
 public:
  Run(const Options& options, Team& team, std::optional<Control>& control)
      : options_(options), team_(team), control_(control), report_(options, team.key_meter()) {}

  // Returns why the run failed, or "".
  std::string carry_out() {
    team_.start();
    warm_up();
    measure();
    // Ask now, before the end of the run takes the connection down and hides the real cause.
    const std::string trouble = moved() ? "" : team_.connection_trouble();
    if (control_) control_->close();
    const bool abruptly = ending_ == Ending::kTaskFailed || ending_ == Ending::kAborted;
    team_.finish(abruptly ? Phase::kAborting : Phase::kDraining);
    std::string failure = verdict(trouble);
    report_.summary(failure);
    return failure;
  }

 private:
  // Returns early when something ends the run, and at once in every later call.
  void wait_until(Clock::time_point deadline) {
    const bool aborts =
        options_.abort_after != Duration() && start_ + options_.abort_after <= deadline;
    if (aborts) deadline = start_ + options_.abort_after;
    while (ending_ == Ending::kNone && Clock::now() < deadline) {
      pollfd watched[] = {{team_.failure_fd(), POLLIN},
                          {stop_.fd(), POLLIN},
                          {control_ ? control_->fd() : -1, POLLIN}};
      if (poll(watched, std::size(watched), poll_timeout(deadline - Clock::now())) <= 0) continue;
      ending_ = watched[0].revents != 0   ? Ending::kTaskFailed
                : watched[1].revents != 0 ? Ending::kSignal
                                          : Ending::kOtherSide;
    }
    if (aborts && ending_ == Ending::kNone) ending_ = Ending::kAborted;
  }

  // Waits for the first message, and then as long again, up to 2 s. That is next to nothing
  // against our own tool. Oracle's starts sending after 2 s and measuring after 4, so this
  // measures the same seconds as it does.
  void warm_up() {
    using namespace std::chrono_literals;
    while (ending_ == Ending::kNone && !warm_up_.anything_arrived()) {
      if (Clock::now() >= start_ + options_.start_timeout) return;
      wait_until(Clock::now() + 10ms);
      warm_up_ += team_.take_tally();
    }
    const Clock::time_point now = Clock::now();
    wait_until(now + std::min<Duration>(now - start_, 2s));
    warm_up_ += team_.take_tally();
  }

  void measure() {
    const std::uint32_t seconds = options_.parameters.run_seconds;
    report_.begin();
    const Clock::time_point start = Clock::now();
    for (std::uint32_t second = 1; ending_ == Ending::kNone; ++second) {
      wait_until(start + std::chrono::seconds(second));
      const Tally tally = team_.take_tally();
      silent_seconds_ = tally.anything_arrived() ? 0 : silent_seconds_ + 1;
      report_.add(tally, ending_ == Ending::kNone);
      if (second == seconds && ending_ == Ending::kNone) ending_ = Ending::kTimeUp;
    }
  }

  bool moved() const {
    if (silent_seconds_ >= kStallSeconds) return false;
    const Period& measured = report_.total();
    return measured.tally.anything_arrived() ||
           (measured.length < std::chrono::seconds(1) && warm_up_.anything_arrived());
  }

  std::string verdict(const std::string& trouble) {
    std::string failure = team_.failure();
    if (!failure.empty()) return failure;
    if (ending_ == Ending::kOtherSide && options_.role == Role::kActive) {
      return "the passive side ended the run early; its output says why";
    }
    if (moved()) return "";
    const bool stalled = report_.total().tally.anything_arrived();
    return fmt::format(
        "nothing moved{}: {}", stalled ? fmt::format(" in the last {} s", silent_seconds_) : "",
        trouble.empty() ? "no request or ack arrived; 'rds-ping' and 'rds-info -n' may say why"
                        : trouble);
  }

  const Options& options_;
  Team& team_;
  std::optional<Control>& control_;
  const StopSignal stop_;
  Report report_;
  const Clock::time_point start_ = Clock::now();
  Tally warm_up_;
  std::uint32_t silent_seconds_ = 0;
  Ending ending_ = Ending::kNone;
};

// Real-time priority keeps the rows on time while the tasks use every CPU. They do not inherit it.
void become_realtime() {
  const sched_param priority{.sched_priority = 1};
  if (sched_setscheduler(0, SCHED_RR | SCHED_RESET_ON_FORK, &priority) != 0) {
    fail_system_call("-R needs CAP_SYS_NICE or a real-time limit (ulimit -r)");
  }
}

void refuse_loop_between_processes(const Options& options) {
  if (options.role != Role::kBoth && uses_loop_transport()) {
    throw UsageError("RDS_TRANSPORT=loop reaches no other process; add --both-sides");
  }
}

void reset_connection(const Options& options) {
  const Parameters& run = options.parameters;
  const RdsSocket socket(run.active, 0);
  const bool is_done =
      run.active.is_ipv6()
          ? socket.set_option(SOL_RDS, RDS6_CONN_RESET,
                              rds6_reset{run.tos, run.active.ipv6(), run.passive.ipv6()})
          : socket.set_option(SOL_RDS, RDS_CONN_RESET,
                              rds_reset{run.tos, run.active.ipv4(), run.passive.ipv4()});
  if (!is_done) fail_rds_call("cannot reset the connection to " + run.passive.host());
}

// Returns why the run failed, or "". If it throws, there has been no summary.
std::string set_up_and_run(Options& options) {
  refuse_loop_between_processes(options);
  // Opening a socket checks the settings, so a bad one fails before the other side is involved.
  static_cast<void>(RdsSocket());
  std::optional<Control> control;
  if (options.role == Role::kActive) control = Control::call(options);
  if (options.role == Role::kPassive) control = Control::answer(options);
  if (options.parameters.realtime) become_realtime();

  Team team(options);
  if (control) control->exchange_go(options.role);
  exit_if_stuck_after_signal("rds-stress", kLongestDrain);
  return Run(options, team, control).carry_out();
}

}  // namespace

void run(Options options) {
  if (options.only_resets) return reset_connection(options);
  std::string failure;
  try {
    failure = set_up_and_run(options);
  } catch (const std::exception& error) {
    Report::no_run(options, error.what());
    throw;
  }
  if (!failure.empty()) throw Failure(failure);
}

}  // namespace librds::tools::stress
