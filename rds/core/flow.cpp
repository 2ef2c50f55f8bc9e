#include "rds/core/flow.hpp"

#include <algorithm>

namespace librds {
namespace {

// Empty lists are kept up to this many, so that sending to the usual ports never allocates.
constexpr std::size_t kListsAlwaysKept = 1024;

}  // namespace

[[gnu::noinline]] void MessagesByPort::select(std::uint16_t port) {
  last_ = nullptr;
  if (lists_.size() >= std::max(kListsAlwaysKept, 2 * size_after_sweep_)) {
    std::erase_if(lists_, [](const auto& entry) { return entry.second.empty(); });
    size_after_sweep_ = lists_.size();
  }
  last_ = &*lists_.try_emplace(port).first;
}

void MessagesByPort::own_payloads() {
  for (auto& [port, messages] : lists_) {
    for (Message& message : messages) message.own_payload();
  }
}

}  // namespace librds
