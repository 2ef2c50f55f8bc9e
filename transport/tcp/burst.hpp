// The frames that go out in one system call. Headers and small payloads are copied side by side;
// large payloads are sent from their messages.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "rds/core/message.hpp"
#include "rds/wire/header.hpp"

namespace librds::tcp {

class Burst : Pinned {
 public:
  // Up to this size, copying a payload costs less than another iovec does in the kernel.
  static constexpr std::size_t kMaxCopiedPayload = 2048;

  // The constructor is not defaulted, so that no form of `new` touches the buffer's pages.
  Burst() {}  // NOLINT(modernize-use-equals-default)

  // The burst has no more room once it holds about this many bytes.
  void set_limit(std::size_t bytes) {
    enough_staged_ = std::min(bytes, kEnoughStaged);
    enough_referenced_ = std::min(bytes, kEnoughReferenced);
  }
  // Whether any frame would fit.
  bool has_room() const {
    return staged_size_ < enough_staged_ && reference_count_ < references_.size() &&
           referenced_size_ < enough_referenced_;
  }

  // The payload may be null.
  void append(const wire::Header& header, const MessageRef& payload) {
    wire::encode(header, wire::MutableHeaderBytes(&staged_[staged_size_], wire::kHeaderSize));
    staged_size_ += wire::kHeaderSize;
    if (!payload) return;
    const Bytes bytes = payload->payload();
    if (bytes.size() > kMaxCopiedPayload) {
      references_[reference_count_++] = {staged_size_, payload};
      referenced_size_ += bytes.size();
      has_borrowed_payload_ |= payload->borrowed != nullptr;
    } else {
      std::memcpy(staged_.data() + staged_size_, bytes.data(), bytes.size());
      staged_size_ += bytes.size();
    }
  }

  // These two fill a burst with TLS records. Such a burst holds no frames.
  std::size_t room_for_bytes() const { return staged_.size() - staged_size_; }
  void append_bytes(Bytes bytes) {
    copy_bytes(bytes, staged_.data() + staged_size_);
    staged_size_ += bytes.size();
  }

  std::size_t unsent_size() const { return staged_size_ + referenced_size_ - sent_size_; }
  // The pieces are valid until the next return to the core, which may move a borrowed payload.
  std::span<iovec> unsent_pieces();
  void mark_sent(std::size_t count) { sent_size_ += count; }
  void clear();
  // A cancel gives such a payload back to its lender, so it can only be sent under the lock.
  bool has_borrowed_payload() const { return has_borrowed_payload_; }

  std::uint8_t path = 0;  // Of the stream that borrowed it last

 private:
  static constexpr std::size_t kMaxReferences = 128;
  static constexpr std::size_t kStagedCapacity = 128 << 10;
  static constexpr std::size_t kEnoughStaged =
      kStagedCapacity - wire::kHeaderSize - kMaxCopiedPayload;
  static constexpr std::size_t kEnoughReferenced = 512 << 10;

  struct Reference {
    std::size_t staged_before = 0;
    MessageRef message;
  };

  std::size_t enough_staged_ = kEnoughStaged;
  std::size_t enough_referenced_ = kEnoughReferenced;
  std::size_t staged_size_ = 0;
  std::size_t referenced_size_ = 0;
  std::size_t sent_size_ = 0;
  std::size_t reference_count_ = 0;
  bool has_borrowed_payload_ = false;
  std::array<Reference, kMaxReferences> references_;
  std::array<iovec, 2 * kMaxReferences + 1> pieces_;
  std::array<std::byte, kStagedCapacity> staged_;
};

}  // namespace librds::tcp
