#include "tests/conformance/harness/observe.hpp"

#include <rds/rds.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace conformance {

bool running(std::string_view scope) {
  if (scope.empty()) return true;
  if (const std::size_t comma = scope.find(','); comma != std::string_view::npos) {
    return running(scope.substr(0, comma)) || running(scope.substr(comma + 1));
  }
  if (const std::size_t plus = scope.find('+'); plus != std::string_view::npos) {
    return running(scope.substr(0, plus)) && running(scope.substr(plus + 1));
  }
  if (scope[0] == '!') return !running(scope.substr(1));
  return std::find(run_tags.begin(), run_tags.end(), scope) != run_tags.end();
}

Group::Group(const char* name, void (*observe)(), const char* scope)
    : name(name), observe(observe), scope(scope) {
  all_groups().push_back(this);
}

std::vector<const Group*>& all_groups() {
  static std::vector<const Group*> groups;
  return groups;
}

long outcome(long result) { return result < 0 ? -errno : result; }

std::string text_of(long outcome) {
  if (outcome >= 0) return std::to_string(outcome);
  const char* name = strerrorname_np(static_cast<int>(-outcome));
  return name != nullptr ? name : std::to_string(outcome);
}

void see(std::string_view name, const std::string& value) { observer(name, value); }
void see(std::string_view name, long outcome) { observer(name, text_of(outcome)); }
void see_whether(std::string_view name, bool fact) { observer(name, fact ? "yes" : "no"); }

long must(long outcome, const char* step) {
  if (outcome >= 0) return outcome;
  throw std::runtime_error(step + (": " + text_of(outcome)) + " (" + rds_last_error() + ")");
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }

}  // namespace conformance
