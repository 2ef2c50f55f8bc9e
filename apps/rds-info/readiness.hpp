// Compares a machine with what docs/rdma.md, docs/tcp.md and docs/security.md ask of it.
#pragma once

#include "apps/rds-info/machine.hpp"

namespace librds::tools::info {

enum class Verdict : std::uint8_t {
  kOk,
  kSkipped,  // The check does not apply, or cannot be made from here.
  kWarning,  // librds works, but less well than it could.
  kFailed,   // With these settings a program cannot use librds.
};

struct Finding {
  std::string check;
  Verdict verdict = Verdict::kOk;
  std::string detail;
  std::string remedy;
};

struct Readiness {
  std::vector<Finding> findings;
  std::vector<std::string> transports;  // The transports that will work; none if a check failed

  bool is_ready() const { return !transports.empty(); }
};

Readiness judge(const Machine& machine);

}  // namespace librds::tools::info
