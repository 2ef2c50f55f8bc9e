// The values that a run should observe, read from kernel.txt and differences.txt.
#pragma once

#include <map>
#include <string>

namespace conformance {

struct Expectation {
  std::string value;
  std::string reason;  // Why it is not the kernel's value, or empty
};

using Expectations = std::map<std::string, Expectation>;

// Throws if a file is missing or malformed, or names a difference that is none.
Expectations read_expectations(const std::string& folder);

}  // namespace conformance
