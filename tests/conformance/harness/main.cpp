// Makes the observations and compares them with what is expected. See ../README.md.
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <sstream>

#include "tests/conformance/harness/daemon.hpp"
#include "tests/conformance/harness/expectations.hpp"
#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

constexpr const char* kUsage =
    "usage: conformance [-r] [-v] [-n FAR_NAMESPACE] [-d RDSD] TAG,TAG... "
    "[GROUP_PATTERN]...\n"
    "  -d  start this rdsd, and kill and restart it after each observation\n"
    "  -r  record: print what is observed, and compare nothing\n"
    "  -v  also print the observations that are as expected\n";

// Brings the connections up, and waits out the last group's messages and congestion maps.
void settle() {
  for (const auto& [from, to] : {std::pair(net.near, net.far), std::pair(net.far, net.near),
                                 std::pair(net.near, net.near), std::pair(net.near6, net.far6)}) {
    const Socket sender(from);
    sender.flush(to);
  }
}

bool may_force_buffers() {
  const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
  const int size = 4096;
  const bool allowed = setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof size) == 0;
  close(fd);
  return allowed;
}

class Run {
 public:
  Run(bool record, bool verbose) : record_(record), verbose_(verbose) {
    if (!record) expected_ = read_expectations(CONFORMANCE_DATA);
  }

  void kill_hosts(const char* rdsd) { daemon_.emplace(rdsd); }

  void observe(const Group& group) {
    const std::string prefix = group.name + std::string(".");
    observer = [&](std::string_view name, const std::string& value) {
      compare(prefix + std::string(name), value);
      if (!daemon_) return;
      daemon_->replace();
      settle();
    };
    try {
      settle();
      group.observe();
    } catch (const std::exception& error) {
      std::printf("WRONG %s could not go on: %s\n", group.name, error.what());
      ++wrong_;
      return;
    }
    for (const auto& [name, expectation] : expected_) {
      if (!name.starts_with(prefix)) continue;
      std::printf("WRONG %s was not observed\n", name.c_str());
      ++wrong_;
    }
  }

  bool summarise() const {
    if (record_) return wrong_ == 0;
    if (daemon_) std::printf("the host was killed %d times\n", daemon_->times_replaced());
    std::printf("%d as the kernel, %d listed differences, %d wrong\n", same_, listed_, wrong_);
    return wrong_ == 0 && same_ + listed_ > 0;
  }

 private:
  void compare(const std::string& name, const std::string& value) {
    const auto entry = expected_.extract(name);
    if (!record_ && (entry.empty() || entry.mapped().value != value)) {
      std::printf("WRONG %s = %s, expected %s\n", name.c_str(), value.c_str(),
                  entry.empty() ? "no such observation" : entry.mapped().value.c_str());
      ++wrong_;
    } else if (!record_ && !entry.mapped().reason.empty()) {
      std::printf("differs %s = %s: %s\n", name.c_str(), value.c_str(),
                  entry.mapped().reason.c_str());
      ++listed_;
    } else {
      if (record_ || verbose_) std::printf("%s = %s\n", name.c_str(), value.c_str());
      ++same_;
    }
  }

  bool record_;
  bool verbose_;
  Expectations expected_;  // Those not yet observed
  std::optional<Daemon> daemon_;
  int same_ = 0;
  int listed_ = 0;
  int wrong_ = 0;
};

int run_suite(int count, char** words) {
  bool record = false;
  bool verbose = false;
  const char* far_namespace = nullptr;
  const char* rdsd = nullptr;
  for (int flag = 0; (flag = getopt(count, words, "rvn:d:")) >= 0;) {
    switch (flag) {
      case 'r': record = true; break;
      case 'v': verbose = true; break;
      case 'n': far_namespace = optarg; break;
      case 'd': rdsd = optarg; break;
      default: std::fputs(kUsage, stderr); return 2;
    }
  }
  std::istringstream tags(optind < count ? words[optind++] : "");
  for (std::string tag; std::getline(tags, tag, ',');) run_tags.push_back(tag);
  if (!running("loop,tcp,rdma")) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  if (may_force_buffers()) run_tags.emplace_back("privileged");
#ifndef RDS_UNDER_TSAN
  // ThreadSanitizer runs a handler only when the call returns, which a restarted one does not.
  run_tags.emplace_back("prompt-handlers");
#endif
  const auto chosen = [&](const Group& group) {
    return optind == count || std::any_of(words + optind, words + count, [&](const char* pattern) {
             return fnmatch(pattern, group.name, 0) == 0;
           });
  };

  Run run(record, verbose);
  if (rdsd != nullptr) run.kill_hosts(rdsd);
  choose_network(far_namespace);
  std::sort(all_groups().begin(), all_groups().end(),
            [](const Group* a, const Group* b) { return std::strcmp(a->name, b->name) < 0; });
  for (const Group* group : all_groups()) {
    if (!chosen(*group)) continue;
    if (running(group->scope)) {
      run.observe(*group);
    } else if (!record) {
      std::printf("skipped %s, which needs %s\n", group->name, group->scope);
    }
  }
  return run.summarise() ? 0 : 1;
}

}  // namespace
}  // namespace conformance

int main(int count, char** words) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return conformance::run_suite(count, words);
} catch (const std::exception& error) {
  std::printf("conformance: %s\n", error.what());
  return 1;
}
