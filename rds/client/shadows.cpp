#include "rds/client/shadows.hpp"

#include <algorithm>
#include <bit>

#include "rds/base/allocation.hpp"
#include "rds/core/regions.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

// Copies the bytes in which `from` differs from `agreed`, and leaves the other side's changes
// alone.
void merge(Bytes from, MutableBytes agreed, MutableBytes to) {
  constexpr std::size_t kBlock = 256;
  for (std::size_t start = 0; start < from.size(); start += kBlock) {
    const std::size_t size = std::min(kBlock, from.size() - start);
    if (std::memcmp(&from[start], &agreed[start], size) == 0) continue;
    for (std::size_t at = start; at < start + size; ++at) {
      const std::byte value = from[at];
      if (value != agreed[at]) to[at] = agreed[at] = value;
    }
  }
}

}  // namespace

Result<Shadows::Shadow> Shadows::acquire(std::size_t size) {
  size = std::bit_ceil(std::max(size, page_size()));
  std::deque<Idle>& idle = idle_[size];
  if (!idle.empty() && idle.front().usable_from <= clock_now()) {
    Shadow shadow = std::move(idle.front().shadow);
    idle.pop_front();
    return shadow;
  }
  const std::uint64_t host = hosts_gone_;
  const Result<Answer> added =
      ask_({.operation = Operation::kAddShadow, .size = static_cast<std::uint32_t>(size)});
  if (host != hosts_gone_) return changing_host();
  if (added.ok()) {
    Result<Mapping> mapping = Mapping::of(added->descriptors[0].get(), 0, size);
    if (!mapping.ok()) return mapping.status();
    return Shadow{static_cast<std::uint32_t>(added->reply.value), std::move(*mapping), host};
  }
  // At the host's limit the grace period is cut short.
  if (idle.empty() || !free_region(0, true).ok()) return added.status();
  return acquire(size);
}

void Shadows::release(Shadow shadow, bool is_reachable) {
  if (shadow.host != hosts_gone_) return;
  static_cast<void>(try_allocating([&] {
    std::deque<Idle>& idle = idle_[shadow.mapping.bytes().size()];
    if (is_reachable) {
      // The host's timer can be late, so allow it twice the time.
      idle.push_back({clock_now() + 2 * kRegionGrace, std::move(shadow)});
    } else {
      idle.push_front({Time(), std::move(shadow)});
    }
  }));
}

Result<std::uint64_t> Shadows::register_region(const RegionRequest& request) {
  // At the same offset in its page, so that the cookie is the one the kernel would give.
  const std::uint32_t offset =
      reinterpret_cast<std::uintptr_t>(request.memory.data()) % page_size();
  const auto size = static_cast<std::uint32_t>(request.memory.size());
  Result<Shadow> shadow = acquire(offset + size);
  if (!shadow.ok()) return shadow.status();
  const MutableBytes shared = shadow->mapping.bytes().subspan(offset, size);
  std::vector<std::byte> agreed(request.memory.begin(), request.memory.end());
  copy_bytes(agreed, shared.data());

  const std::uint32_t flags =
      (request.use_once ? kUseOnce : 0) | (request.invalidate ? kInvalidate : 0);
  const Result<Answer> registered =
      ask_({kVersion, kVersion, Operation::kRegister, flags, shadow->number, offset, size});
  if (shadow->host != hosts_gone_) return changing_host();
  if (!registered.ok()) {
    release(std::move(*shadow), false);
    return registered.status();
  }
  const std::uint64_t cookie = registered->reply.value;
  const bool is_kept = try_allocating([&] {
    regions_.insert_or_assign(static_cast<std::uint32_t>(cookie),
                              Region{request, std::move(*shadow), shared, std::move(agreed)});
  });
  if (is_kept) return cookie;
  static_cast<void>(free_region(cookie, true));
  return no_memory();
}

Status Shadows::free_region(std::uint64_t cookie, bool invalidate) {
  const Result<Answer> freed = ask_(
      {.operation = Operation::kFree, .flags = invalidate ? kInvalidate : 0, .cookie = cookie});
  if (!freed.ok()) return freed.status();
  if (cookie == 0) {
    for (auto& [size, idle] : idle_) {
      for (Idle& entry : idle) entry.usable_from = Time();
    }
  } else if (auto entry = regions_.extract(static_cast<std::uint32_t>(cookie))) {
    Region& region = entry.mapped();
    release(std::move(region.shadow), !invalidate && !region.request.invalidate);
  }
  return {};
}

void Shadows::handle_send(std::uint64_t rdma_cookie) {
  for (auto& [key, region] : regions_) {
    const bool is_named = rdma_cookie != 0 && key == static_cast<std::uint32_t>(rdma_cookie);
    // Any other region's cookie may travel in a payload, or have travelled long ago.
    if (!is_named && region.is_announced && region.request.use_once) continue;
    merge(region.request.memory, region.agreed, region.shared);
    region.is_announced |= is_named;
  }
}

void Shadows::handle_use(std::uint32_t key) {
  const auto found = regions_.find(key);
  if (found == regions_.end()) return;
  Region& region = found->second;
  merge(region.shared, region.agreed, region.request.memory);
  if (!region.request.use_once) return;
  release(std::move(region.shadow), !region.request.invalidate);
  regions_.erase(found);
}

Status Shadows::send_with_transfer(Request request, const Transfer& transfer, bool reports_errors) {
  Result<Shadow> shadow = acquire(transfer.size());
  if (!shadow.ok()) return shadow.status();
  if (transfer.kind == Transfer::Kind::kWrite) {
    std::byte* to = shadow->mapping.bytes().data();
    for (const MutableBytes piece : transfer.local) to = copy_bytes(piece, to);
  }
  request.flags |= (transfer.fence ? kFence : 0) | (transfer.silent ? kSilent : 0);
  request.number = shadow->number;
  request.size = transfer.size();
  request.transfer = {static_cast<std::uint32_t>(transfer.kind), transfer.key,
                      transfer.remote_address, transfer.compare_or_add, transfer.swap};
  // First, because nothing may fail once the host has accepted the message.
  running_.emplace(request.number, Running{transfer, std::move(*shadow), reports_errors});
  const Result<Answer> sent = ask_(request);
  // It is missing if its notice has come, or its host has gone, which is reported in the same way.
  const auto running = running_.find(request.number);
  if (running == running_.end()) return {};
  if (!sent.ok()) release(std::move(running_.extract(running).mapped().shadow), false);
  return sent.status();
}

void Shadows::handle_host_gone() {
  ++hosts_gone_;
  idle_.clear();
  for (auto& [key, region] : regions_) region.is_revoked = true;
  while (!running_.empty()) complete({running_.begin()->first, TransferStatus::kDropped});
}

bool Shadows::forget_if_revoked(std::uint64_t cookie) {
  const auto found = regions_.find(static_cast<std::uint32_t>(cookie));
  if (found == regions_.end() || !found->second.is_revoked) return false;
  regions_.erase(found);
  return true;
}

void Shadows::collect_notices() {
  for (;;) {
    const Result<Answer> taken = ask_({.operation = Operation::kTakeTransferNotices});
    if (!taken.ok()) return;
    const Reply& reply = taken->reply;
    for (std::size_t i = 0; i < std::min<std::size_t>(reply.count, reply.notices.size()); ++i) {
      complete(reply.notices[i]);
    }
    if (reply.count < reply.notices.size()) return;
  }
}

void Shadows::complete(const TransferNotice& notice) {
  // It can be that of another process which shares the socket.
  auto entry = running_.extract(static_cast<std::uint32_t>(notice.token));
  if (!entry) return;
  Running& running = entry.mapped();
  const Transfer& transfer = running.transfer;
  if (notice.status == TransferStatus::kSuccess && transfer.kind != Transfer::Kind::kWrite) {
    const std::byte* from = running.shadow.mapping.bytes().data();
    for (const MutableBytes piece : transfer.local) {
      std::memcpy(piece.data(), from, piece.size());
      from += piece.size();
    }
  }
  if (const auto shown = transfer.status_to_report(notice.status, running.reports_errors)) {
    running.notice.front() = {transfer.token, *shown};
    notices_.splice(notices_.end(), running.notice);
  }
  release(std::move(running.shadow), false);
}

std::size_t Shadows::take_notices(std::span<TransferNotice> into) {
  std::size_t count = 0;
  for (; count < into.size() && !notices_.empty(); notices_.pop_front()) {
    into[count++] = notices_.front();
  }
  return count;
}

}  // namespace librds::attach
