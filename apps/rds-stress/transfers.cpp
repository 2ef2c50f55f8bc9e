#include "apps/rds-stress/transfers.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include "apps/common/failure.hpp"

namespace librds::tools::stress {
namespace {

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

std::size_t whole_pages(std::size_t size) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (size + page - 1) / page * page;
}

const char* status_words(int status) {
  switch (status) {
    case RDS_RDMA_REMOTE_ERROR: return "the peer refused the key or the range";
    case RDS_RDMA_CANCELED: return "it was cancelled";
    case RDS_RDMA_DROPPED: return "the connection broke, and RDS never repeats a transfer";
    default: return "the device reported an error";
  }
}

}  // namespace

Transfers::Transfers(const Parameters& parameters, const RdsSocket& socket, KeyMeter& key_meter)
    : rdma_(parameters.rdma),
      verify_(parameters.verify),
      socket_(socket),
      key_meter_(key_meter),
      offered_(parameters.tasks * parameters.depth),
      begun_(offered_.size()),
      process_id_(getpid()),
      stride_(whole_pages(rdma_.alignment + rdma_.buffer_size())),
      vectors_(rdma_.vectors) {
  const std::size_t size = 2 * offered_.size() * stride_;
  const std::string action = fmt::format(
      "cannot map {} MiB of RDMA buffers for a task; lower -t, -d, -D or -I", size >> 20);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_system_call(action);
  memory_ = {static_cast<std::byte*>(memory), size};
}

Transfers::~Transfers() { munmap(memory_.data(), memory_.size()); }

std::byte* Transfers::offered_buffer(std::size_t slot) const {
  return &memory_[slot * stride_ + rdma_.alignment];
}

RdmaOperation Transfers::next_operation() const {
  const bool reads =
      rdma_.mode == RdmaMode::kAlternate ? offers_sent_ % 2 == 0 : rdma_.mode == RdmaMode::kRead;
  return reads ? RdmaOperation::kRead : RdmaOperation::kWrite;
}

Attachment Transfers::offer(std::size_t slot, MessageHeader& request) {
  std::byte* buffer = offered_buffer(slot);
  Offer& offer = request.offer;
  offer = {.operation = next_operation(),
           .address = address_of(buffer),
           .pattern = std::uint64_t{request.sequence} << 32 | process_id_,
           .size = rdma_.size,
           .vectors = rdma_.vectors};
  if (offer.operation == RdmaOperation::kRead) fill(buffer, offer.pattern);

  rds_rdma_cookie_t& cookie = offered_[slot].cookie;
  const rds_get_mr_args region{
      .vec = {offer.address, rdma_.buffer_size()},
      .cookie_addr = address_of(&cookie),
      .flags = RDS_RDMA_READWRITE | (rdma_.use_once ? RDS_RDMA_USE_ONCE : 0U)};
  if (!rdma_.use_get_mr) return {RDS_CMSG_RDMA_MAP, region};
  if (cookie == 0 && !socket_.set_option(SOL_RDS, RDS_GET_MR, region)) {
    fail_rds_call("cannot register a buffer with RDS_GET_MR (--rdma-use-get-mr 1)");
  }
  offer.key = cookie;
  return {RDS_CMSG_RDMA_DEST, cookie};
}

void Transfers::offer_sent(std::size_t slot, const Offer& offer) {
  ++offers_sent_;
  offered_[slot].operation = offer.operation;
  offered_[slot].pattern = offer.pattern;
  if (rdma_.key_meter) {
    key_meter_.add(static_cast<std::uint32_t>(offered_[slot].cookie), Clock::now());
  }
}

Transfers::Direction Transfers::offer_answered(std::size_t slot, const MessageHeader& ack) {
  Slot& offered = offered_[slot];
  const RdmaOperation operation = std::exchange(offered.operation, RdmaOperation::kNone);
  if (operation == RdmaOperation::kNone) return Direction::kNone;
  if (ack.offer.key != offered.cookie) {
    throw Failure(fmt::format("check failed on {}: the request offered key {:#x}", ack.to_string(),
                              offered.cookie));
  }
  if (operation == RdmaOperation::kWrite) check(offered_buffer(slot), offered.pattern, "write");

  if (!rdma_.cache_regions) {
    const rds_free_mr_args region{.cookie = std::exchange(offered.cookie, 0)};
    if (!rdma_.use_once && !socket_.set_option(SOL_RDS, RDS_FREE_MR, region)) {
      fail_rds_call("cannot free a buffer with RDS_FREE_MR");
    }
  }
  return operation == RdmaOperation::kWrite ? Direction::kIn : Direction::kOut;
}

Attachment Transfers::perform(std::size_t slot, const Offer& offer) {
  std::byte* buffer = own_buffer(slot);
  for (std::size_t index = 0; index < vectors_.size(); ++index) {
    vectors_[index] = {address_of(buffer + index * rdma_.size), rdma_.size};
  }
  std::uint64_t flags = RDS_RDMA_NOTIFY_ME;
  if (offer.operation == RdmaOperation::kWrite) {
    fill(buffer, offer.pattern);
    flags |= RDS_RDMA_READWRITE;
  } else if (rdma_.use_fence) {
    flags |= RDS_RDMA_FENCE;
  }
  return {RDS_CMSG_RDMA_ARGS,
          rds_rdma_args{.cookie = offer.key,
                        .remote_vec = {offer.remote_offset, rdma_.buffer_size()},
                        .local_vec_addr = address_of(vectors_.data()),
                        .nr_local = vectors_.size(),
                        .flags = flags,
                        .user_token = slot}};
}

void Transfers::perform_sent(std::size_t slot, const Offer& offer) {
  begun_[slot] = {offer.operation, offer.pattern};
  ++busy_count_;
}

Transfers::Direction Transfers::performed(const rds_rdma_notify& notification) {
  const std::size_t slot = notification.user_token;
  if (slot >= begun_.size() || !is_busy(slot)) {
    throw Failure(fmt::format("check failed: a notification for transfer {}, not in flight", slot));
  }
  const Slot begun = std::exchange(begun_[slot], {});
  --busy_count_;
  const bool read = begun.operation == RdmaOperation::kRead;
  if (notification.status != RDS_RDMA_SUCCESS) {
    throw Failure(fmt::format("an RDMA {} failed: {}", read ? "read" : "write",
                              status_words(notification.status)));
  }
  if (read) check(own_buffer(slot), begun.pattern, "read");
  return read ? Direction::kIn : Direction::kOut;
}

// Oracle's tool fills only the whole words of the first vector, so no more can be checked.
void Transfers::fill(std::byte* buffer, std::uint64_t pattern) const {
  if (!verify_) return;
  for (std::size_t at = 0; at + sizeof pattern <= rdma_.size; at += sizeof pattern) {
    std::memcpy(buffer + at, &pattern, sizeof pattern);
  }
}

void Transfers::check(const std::byte* buffer, std::uint64_t pattern, const char* operation) const {
  if (!verify_) return;
  for (std::size_t at = 0; at + sizeof pattern <= rdma_.size; at += sizeof pattern) {
    std::uint64_t word = 0;
    std::memcpy(&word, buffer + at, sizeof word);
    if (word == pattern) continue;
    throw Failure(fmt::format("check failed on an RDMA {}: offset {} holds {:#x} instead of {:#x}",
                              operation, at, word, pattern));
  }
}

}  // namespace librds::tools::stress
