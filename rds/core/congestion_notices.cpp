#include "rds/core/congestion_notices.hpp"

#include <cassert>

#include "rds/base/allocation.hpp"
#include "rds/core/connection.hpp"
#include "rds/wire/congestion_map.hpp"

namespace librds {

bool CongestionNotices::tell_congested(std::uint16_t port, Audience& audience) {
  auto found = notices_.find(port);
  if (found != notices_.end()) {
    if (found->second.audience != nullptr) return true;
  } else if (spare_) {
    spare_.key() = port;
    found = notices_.insert(notices_.end(), std::exchange(spare_, {}));
  } else if (!try_allocating([&] { found = notices_.try_emplace(port).first; })) {
    return false;
  }
  Notice& notice = found->second;
  notice.owner = this;
  notice.audience = &audience;
  notice.port = port;
  audience.push_back(notice);
  handle_change(notice);
  return true;
}

void CongestionNotices::tell_clear(Audience& audience) {
  while (!audience.empty()) {
    Notice& notice = audience.front();
    audience.pop_front();
    notice.audience = nullptr;
    notice.owner->handle_change(notice);
  }
}

bool CongestionNotices::copy_from(CongestionNotices& other) {
  for (auto& [port, notice] : other.notices_) {
    if (notice.audience != nullptr && !tell_congested(port, *notice.audience)) return false;
  }
  return true;
}

void CongestionNotices::handle_change(Notice& notice) {
  // A second change undoes a first that the peer has not been told.
  if (notice.ListHook<CongestionNotices>::is_linked()) {
    notice.ListHook<CongestionNotices>::unlink();
    return erase_if_clear(notice);
  }
  due_.push_back(notice);
  connection_.handle_notice_due();
}

void CongestionNotices::erase_if_clear(Notice& notice) {
  if (notice.audience == nullptr) spare_ = notices_.extract(notice.port);
}

wire::Control CongestionNotices::take_change() {
  assert(has_changes());
  Notice& notice = due_.front();
  due_.pop_front();
  using enum wire::Control::Type;
  const wire::Control change{notice.audience != nullptr ? kPortCongested : kPortClear, notice.port};
  erase_if_clear(notice);
  return change;
}

void CongestionNotices::take_map(MutableBytes map) {
  while (has_changes()) take_change();
  for (const auto& [port, notice] : notices_) wire::mark_congested(map, port);
}

}  // namespace librds
