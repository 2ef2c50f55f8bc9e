// The tasks of this process, each on a thread of its own.
#pragma once

#include <deque>
#include <thread>

#include "apps/common/descriptor.hpp"
#include "apps/rds-stress/task.hpp"

namespace librds::tools::stress {

class Team {
 public:
  // Binds every task's port.
  explicit Team(const Options& options);
  ~Team() { finish(Phase::kAborting); }

  void start();
  // Returns once every task has ended.
  void finish(Phase phase);

  // The tally since the last call. With both sides in this process, it is the active side's.
  Tally take_tally();
  KeyMeter& key_meter() { return shared_.key_meter; }
  std::string connection_trouble() const { return tasks_.front().connection_trouble(); }

  // Readable once a task has failed.
  int failure_fd() const { return failure_event_.get(); }
  // The first failure, or "".
  std::string failure();

 private:
  void run_task(Task& task);

  Shared shared_;
  std::deque<Task> tasks_;
  std::vector<std::thread> threads_;
  Descriptor failure_event_;
  std::mutex failure_mutex_;
  std::string failure_;
};

}  // namespace librds::tools::stress
