#include "apps/rds-stress/team.hpp"

#include <fmt/core.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "apps/common/failure.hpp"

namespace librds::tools::stress {
namespace {

// Every task's descriptors are in this one process. If this fails, opening a socket says so.
void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Team::Team(const Options& options) : shared_(options), failure_event_(eventfd(0, EFD_CLOEXEC)) {
  if (!failure_event_) fail_system_call("cannot create an event descriptor");
  allow_all_descriptors();
  for (const Role role : {Role::kActive, Role::kPassive}) {
    if (options.role != role && options.role != Role::kBoth) continue;
    for (std::size_t number = 0; number < options.parameters.tasks; ++number) {
      tasks_.emplace_back(shared_, role, number);
    }
  }
  if (options.bursts_in_step) shared_.turns.emplace(tasks_.size());
}

void Team::start() {
  try {
    for (Task& task : tasks_) threads_.emplace_back([this, &task] { run_task(task); });
  } catch (const std::system_error& error) {
    for (std::size_t absent = threads_.size(); shared_.turns && absent < tasks_.size(); ++absent) {
      shared_.turns->arrive_and_drop();
    }
    throw Failure(fmt::format("cannot start task {}: {}; lower -t", threads_.size(), error.what()));
  }
}

void Team::run_task(Task& task) {
  try {
    task.run();
  } catch (const std::exception& error) {
    const std::lock_guard lock(failure_mutex_);
    if (failure_.empty()) failure_ = error.what();
    eventfd_write(failure_fd(), 1);
  }
  if (shared_.turns) shared_.turns->arrive_and_drop();
}

void Team::finish(Phase phase) {
  shared_.phase = phase;
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

Tally Team::take_tally() {
  Tally sum;
  for (std::size_t number = 0; number < shared_.options.parameters.tasks; ++number) {
    sum += tasks_[number].take_tally();
  }
  return sum;
}

std::string Team::failure() {
  const std::lock_guard lock(failure_mutex_);
  return failure_;
}

}  // namespace librds::tools::stress
