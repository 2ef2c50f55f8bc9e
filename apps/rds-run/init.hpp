// What the first process of a container has to do.
#pragma once

#include <functional>

namespace librds::tools::run {

// Runs `program` in a child, passes signals on to it and reaps every orphan. When it has ended,
// asks the other processes to end, since they would be killed before rdsd had delivered its queues.
// Returns the child's status as a shell gives it.
int run_as_init(const std::function<int()>& program);

}  // namespace librds::tools::run
