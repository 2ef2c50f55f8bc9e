// How a tool fails: one line on stderr that names the cause, and a status.
#pragma once

#include <functional>
#include <stdexcept>
#include <string_view>

namespace librds::tools {

class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A mistake on the command line.
class UsageError : public Failure {
 public:
  using Failure::Failure;
};

// Both throw "ACTION: cause". The cause comes from errno, or from rds_last_error.
[[noreturn]] void fail_system_call(std::string_view action);
[[noreturn]] void fail_rds_call(std::string_view action);

// Runs a tool's main. An exception is printed after the tool's name and gives status 1.
int run_tool(std::string_view name, const std::function<int()>& main);

}  // namespace librds::tools
