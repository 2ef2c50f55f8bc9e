// One task's part in RDMA mode. A request offers a buffer; the other side reads or writes it, and
// acks on the same message. Each outstanding request has a slot, at either end.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "apps/common/rds_socket.hpp"
#include "apps/rds-stress/key_meter.hpp"
#include "apps/rds-stress/message.hpp"
#include "apps/rds-stress/parameters.hpp"

namespace librds::tools::stress {

// The control messages for one sendmsg, if any.
class Attachment {
 public:
  Attachment() = default;
  template <typename Value>
  Attachment(int type, const Value& value) {
    add(type, value);
  }
  // There is room for a transfer, or for a region and RDS_CMSG_ASYNC_SEND.
  template <typename Value>
  void add(int type, const Value& value) {
    const cmsghdr header{CMSG_LEN(sizeof value), SOL_RDS, type};
    std::memcpy(bytes_ + size_, &header, sizeof header);
    std::memcpy(bytes_ + size_ + CMSG_LEN(0), &value, sizeof value);
    size_ += CMSG_SPACE(sizeof value);
    has_transfer_ |= type == RDS_CMSG_RDMA_ARGS;
  }
  bool has_transfer() const { return has_transfer_; }
  void attach_to(msghdr& message) {
    message.msg_control = size_ == 0 ? nullptr : bytes_;
    message.msg_controllen = size_;
  }

 private:
  alignas(cmsghdr) std::byte bytes_[2 * CMSG_SPACE(sizeof(rds_rdma_args))]{};
  std::size_t size_ = 0;
  bool has_transfer_ = false;
};

class Transfers {
 public:
  // Which way a finished transfer moved data, seen from this side.
  enum class Direction : std::uint8_t { kNone, kIn, kOut };

  Transfers(const Parameters& parameters, const RdsSocket& socket, KeyMeter& key_meter);
  Transfers(const Transfers&) = delete;
  ~Transfers();

  // The requester calls these three. `offer` may be repeated until the send succeeds.
  Attachment offer(std::size_t slot, MessageHeader& request);
  void offer_sent(std::size_t slot, const Offer& offer);
  Direction offer_answered(std::size_t slot, const MessageHeader& ack);

  // The side that acks calls these. A slot is busy from the send until its notification.
  bool is_busy(std::size_t slot) const { return begun_[slot].operation != RdmaOperation::kNone; }
  bool any_busy() const { return busy_count_ > 0; }
  Attachment perform(std::size_t slot, const Offer& offer);
  void perform_sent(std::size_t slot, const Offer& offer);
  Direction performed(const rds_rdma_notify& notification);

 private:
  struct Slot {
    RdmaOperation operation = RdmaOperation::kNone;
    std::uint64_t pattern = 0;
    rds_rdma_cookie_t cookie = 0;  // Set only in `offered_`
  };

  std::byte* offered_buffer(std::size_t slot) const;
  std::byte* own_buffer(std::size_t slot) const { return offered_buffer(offered_.size() + slot); }
  RdmaOperation next_operation() const;
  void fill(std::byte* buffer, std::uint64_t pattern) const;
  void check(const std::byte* buffer, std::uint64_t pattern, const char* operation) const;

  const RdmaParameters& rdma_;
  const bool verify_;
  const RdsSocket& socket_;
  KeyMeter& key_meter_;
  std::vector<Slot> offered_;
  std::vector<Slot> begun_;
  std::size_t busy_count_ = 0;
  std::uint64_t offers_sent_ = 0;
  std::uint32_t process_id_;
  std::size_t stride_;
  std::span<std::byte> memory_;
  // What the latest attachment from perform points at.
  std::vector<rds_iovec> vectors_;
};

}  // namespace librds::tools::stress
