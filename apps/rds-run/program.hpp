// The program that rds-run is to run: finding it, and whether a library can be preloaded into it.
#pragma once

#include <string>

#include "apps/common/failure.hpp"

namespace librds::tools::run {

// The statuses of env(1), which few programs use for themselves.
enum class ExitStatus : int { kOwnFailure = 125, kCannotRun = 126, kNotFound = 127 };

class ProgramFailure : public Failure {
 public:
  ProgramFailure(ExitStatus status, const std::string& text) : Failure(text), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

// Searches PATH as a shell does.
std::string find_program(const std::string& name);
// Throws if the dynamic loader would not load `library` into the program or its interpreter.
void check_preloadable(const std::string& path, const std::string& library);
[[noreturn]] void execute(const std::string& path, char* const* words);

}  // namespace librds::tools::run
