#include "tests/conformance/harness/expectations.hpp"

#include <fstream>
#include <stdexcept>

#include "tests/conformance/harness/observe.hpp"

namespace conformance {
namespace {

// Lines are `NAME [@SCOPE] = VALUE`, each covered by the last line that starts with "> ".
Expectations read_file(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  Expectations found;
  std::string reason;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line[0] == '#') continue;
    if (line.starts_with("> ")) {
      reason = line.substr(2);
      continue;
    }
    const std::size_t equals = line.find(" = ");
    if (equals == std::string::npos) throw std::runtime_error("a line without a value: " + line);
    const std::size_t at = std::min(line.find(" @"), equals);
    if (at < equals && !running(line.substr(at + 2, equals - at - 2))) continue;
    found[line.substr(0, at)] = {line.substr(equals + 3), reason};
  }
  return found;
}

}  // namespace

Expectations read_expectations(const std::string& folder) {
  Expectations expected = read_file(folder + "/kernel.txt");
  if (running("kernel")) return expected;
  for (const auto& [name, difference] : read_file(folder + "/differences.txt")) {
    const auto kernel = expected.find(name);
    if (kernel == expected.end() || kernel->second.value == difference.value) {
      throw std::runtime_error(name + " is listed, but is no difference from kernel.txt");
    }
    if (difference.reason.empty()) throw std::runtime_error(name + " is listed without a reason");
    kernel->second = difference;
  }
  return expected;
}

}  // namespace conformance
