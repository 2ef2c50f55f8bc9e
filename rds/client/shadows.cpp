#include "rds/client/shadows.hpp"

#include <algorithm>
#include <bit>

#include "rds/base/allocation.hpp"
#include "rds/core/regions.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {

void Shadows::Region::copy_in() {
  constexpr std::size_t kBlock = WriteMarks::kBlock;
  const WriteMarks marks(shadow.mapping.bytes());
  std::byte* shared = shadow.bytes().data();
  const std::size_t end = offset + agreed.size();
  const bool differs = std::memcmp(shared + offset, agreed.data(), agreed.size()) != 0;
  for (std::size_t block = offset / kBlock; block * kBlock < end; ++block) {
    const std::uint64_t written = marks.take(block);
    const std::size_t first = std::max(block * kBlock, offset);
    const std::size_t last = std::min((block + 1) * kBlock, end);
    if (written == 0 &&
        (!differs || std::memcmp(shared + first, &agreed[first - offset], last - first) == 0)) {
      continue;
    }
    // Whole words are read, so that the result of an atomic that runs just now is not torn.
    std::array<std::uint64_t, kBlock / sizeof(std::uint64_t)> words{};
    auto* source = reinterpret_cast<std::uint64_t*>(shared + block * kBlock);
    for (std::uint64_t& word : words)
      word = std::atomic_ref(*source++).load(std::memory_order_relaxed);
    const Bytes found = std::as_bytes(std::span(words));
    for (std::size_t at = first; at < last; ++at) {
      const std::byte value = found[at % kBlock];
      if (value != agreed[at - offset] || (written >> at % kBlock & 1) != 0) {
        request.memory[at - offset] = agreed[at - offset] = value;
      }
    }
  }
}

void Shadows::Region::copy_out() {
  constexpr std::size_t kBlock = 256;
  const Bytes own = request.memory;
  if (std::memcmp(own.data(), agreed.data(), own.size()) == 0) return;
  // A peer's writes are fetched first, so that a buffer cleared long ago does not wipe them out.
  copy_in();
  const MutableBytes shared = shadow.bytes().subspan(offset);
  for (std::size_t start = 0; start < own.size(); start += kBlock) {
    const std::size_t size = std::min(kBlock, own.size() - start);
    if (std::memcmp(&own[start], &agreed[start], size) == 0) continue;
    for (std::size_t at = start; at < start + size; ++at) {
      const std::byte value = own[at];
      if (value != agreed[at]) shared[at] = agreed[at] = value;
    }
  }
}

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
    Result<Mapping> mapping =
        Mapping::of(added->descriptors[0].get(), 0, WriteMarks::file_size_for(size));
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
    std::deque<Idle>& idle = idle_[shadow.bytes().size()];
    if (is_reachable) {
      // The host's timer can be late, so allow it twice the time.
      idle.push_back({clock_now() + 2 * kRegionGrace, std::move(shadow)});
    } else {
      idle.push_front({Time(), std::move(shadow)});
    }
  }));
}

Result<std::uint64_t> Shadows::register_region(const RegionRequest& request) {
  // The copy lies at the same offset in its page, so that the cookie is the one the kernel would
  // give.
  const std::uint32_t offset =
      reinterpret_cast<std::uintptr_t>(request.memory.data()) % page_size();
  const auto size = static_cast<std::uint32_t>(request.memory.size());
  Result<Shadow> shadow = acquire(offset + size);
  if (!shadow.ok()) return shadow.status();
  std::vector<std::byte> agreed(request.memory.begin(), request.memory.end());
  copy_bytes(agreed, &shadow->bytes()[offset]);
  // The shadow's last region may have left marks.
  std::ranges::fill(shadow->mapping.bytes().subspan(shadow->bytes().size()), std::byte{});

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
                              Region{request, std::move(*shadow), offset, std::move(agreed)});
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
    region.copy_in();
    release(std::move(region.shadow), !invalidate && !region.request.invalidate);
  }
  return {};
}

[[gnu::noinline]] void Shadows::handle_send(const Outgoing& outgoing) {
  for (auto& [key, region] : regions_) {
    const bool is_named =
        outgoing.rdma_cookie != 0 && key == static_cast<std::uint32_t>(outgoing.rdma_cookie);
    // Any other region's cookie may travel in a payload, or have travelled long ago.
    if (is_named || !region.given_to) region.copy_out();
    if (is_named && region.request.use_once) region.given_to = outgoing.to;
  }
}

// An atomic and a silent write name no region, so any may have changed.
[[gnu::noinline]] void Shadows::handle_receive(const Incoming& incoming) {
  for (auto& [key, region] : regions_) {
    // A server may have thousands of use-once regions under way, each with a client of its own.
    const bool is_for_another = region.given_to && *region.given_to != incoming.from;
    if (key == incoming.rdma_key || !is_for_another) region.copy_in();
  }
  const auto used = regions_.find(incoming.rdma_key);
  if (incoming.rdma_key == 0 || used == regions_.end() || !used->second.request.use_once) return;
  release(std::move(used->second.shadow), !used->second.request.invalidate);
  regions_.erase(used);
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
  // This comes first, because nothing may fail once the host has accepted the message.
  running_.emplace(request.number, Running{transfer, std::move(*shadow), reports_errors});
  const Result<Answer> sent = ask_(request);
  // The entry is missing if its notice has come, or its host has gone, which is reported in the
  // same way.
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
  // The notice can be for a transfer of another process which shares the socket.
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
