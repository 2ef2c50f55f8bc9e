#include "rds/core/regions.hpp"

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

// A cookie has 32 bits for the offset, so a region is addressed from the start of its first page.
std::uint32_t offset_of(MutableBytes memory) {
  return reinterpret_cast<std::uintptr_t>(memory.data()) % page_size();
}

}  // namespace

Regions::Regions(Node& node)
    : node_(node),
      grace_timer_(node.context().timers(), [this] { revoke_until(node_.context().now()); }) {}

Result<std::uint64_t> Regions::add(const Socket& owner, const RegionRequest& request) {
  Context& context = node_.context();
  if (live_.size() >= context.settings().max_regions) {
    ++context.counters().limit_regions;
    return Status(ENOMEM, "the node has RDS_MAX_REGIONS regions; free some, or raise that setting");
  }
  if (size() >= context.settings().max_regions) revoke_until(freed_.front().revoke_at);

  Listener* listener = node_.listener(TransportKind::kRdma);
  if (listener == nullptr) listener = node_.listener(TransportKind::kLoop);
  const std::uint32_t offset = offset_of(request.memory);
  auto registration = listener->register_memory(request.memory, offset);
  if (!registration.ok() && !freed_.empty()) {
    revoke_freed();
    registration = listener->register_memory(request.memory, offset);
  }
  if (!registration.ok()) return registration.status();

  const std::uint32_t key = (*registration)->key();
  // The key of a region that died with its device can be given out again.
  if (live_.contains(key)) free(key, true);
  keys_by_owner_.emplace(&owner, key);
  if (!try_allocating([&] {
        live_.emplace(key, Region{&owner, request, std::move(*registration)});
      })) {
    keys_by_owner_.erase({&owner, key});
    return Status(ENOMEM, "there is no memory to record the region");
  }
  ++context.counters().mr_registered;
  return key | std::uint64_t{offset} << 32;
}

bool Regions::owns(const Socket& owner, std::uint32_t key) const {
  const auto found = live_.find(key);
  return found != live_.end() && found->second.owner == &owner;
}

void Regions::free(std::uint32_t key, bool invalidate) {
  const auto freed = live_.extract(key);
  Region& region = freed.mapped();
  keys_by_owner_.erase({region.owner, key});
  const auto keep_for_grace = [&] {
    freed_.push_back({node_.context().now() + kRegionGrace, std::move(region.registration)});
  };
  // Without the memory to keep the key, a late transfer fails with an error and loses nothing
  // silently.
  if (invalidate || region.request.invalidate || !try_allocating(keep_for_grace)) {
    ++node_.context().counters().mr_released;
    return;
  }
  if (!grace_timer_.running()) grace_timer_.start(kRegionGrace);
}

void Regions::handle_use(const Socket& owner, std::uint32_t key) {
  if (owns(owner, key) && live_.at(key).request.use_once) free(key, false);
}

void Regions::handle_write(std::uint32_t key, std::uint64_t address, std::uint64_t size) const {
  const std::optional<MutableBytes> written = find(key, address, size);
  if (!written) return;
  const RegionRequest& request = live_.at(key).request;
  if (request.on_write) request.on_write(written->data() - request.memory.data(), size);
}

void Regions::free_all(const Socket& owner) {
  auto next = keys_by_owner_.lower_bound({&owner, 0});
  while (next != keys_by_owner_.end() && next->first == &owner) free((next++)->second, true);
}

void Regions::revoke_freed() { revoke_until(kNever); }

void Regions::revoke_until(Time time) {
  while (!freed_.empty() && freed_.front().revoke_at <= time) {
    freed_.pop_front();
    ++node_.context().counters().mr_released;
  }
  if (freed_.empty()) return grace_timer_.stop();
  grace_timer_.start(freed_.front().revoke_at - node_.context().now());
}

std::optional<MutableBytes> Regions::find(std::uint32_t key, std::uint64_t address,
                                          std::uint64_t size) const {
  const auto found = live_.find(key);
  if (found == live_.end()) return std::nullopt;
  const MutableBytes memory = found->second.request.memory;
  // An address below the region wraps around, and fails the same test.
  const std::uint64_t start = address - offset_of(memory);
  if (start > memory.size() || size > memory.size() - start) return std::nullopt;
  return memory.subspan(start, size);
}

}  // namespace librds
