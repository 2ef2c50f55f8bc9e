// Observations: named facts about a socket, as text. No code here knows what they should be.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace conformance {

// What is being run: one of the transports "loop", "tcp" and "rdma", and any of "kernel",
// "librds", "memory", "attached", "preload" and "privileged".
inline std::vector<std::string> run_tags;

// A scope is a list of alternatives such as "tcp+!memory,rdma". An empty one always holds.
bool running(std::string_view scope);

// Observations that share their set-up. Defining one registers it.
struct Group {
  Group(const char* name, void (*observe)(), const char* scope = "");

  const char* name;
  void (*observe)();
  const char* scope;
};
std::vector<const Group*>& all_groups();

// Is given each observation's name within its group, and its value.
inline std::function<void(std::string_view, const std::string&)> observer;

// A call's result, or minus its errno.
long outcome(long result);
// Such as "5" or "EINVAL".
std::string text_of(long outcome);

void see(std::string_view name, const std::string& value);
void see(std::string_view name, long outcome);
void see_whether(std::string_view name, bool fact);

// Ends the group if a step of its set-up failed.
long must(long outcome, const char* step);

// Only a failure takes this long, so it suits the slowest machine.
constexpr std::chrono::seconds kPatience{20};
bool eventually(const std::function<bool()>& condition);
// Gives what should not happen the time to.
void pause_briefly();

}  // namespace conformance
