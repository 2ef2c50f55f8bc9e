// Reads or writes that are carried out together, under the lane's lock or as an errand.
//
// During an errand other threads go on using the members. So a member that is away takes part in no
// other batch of that kind, and leaves its socket and its memory alone until it has been recalled.
#pragma once

#include <array>
#include <atomic>
#include <limits>
#include <memory>

#include "rds/base/allocation.hpp"
#include "rds/base/list.hpp"
#include "rds/core/errand.hpp"
#include "rds/wire/header.hpp"
#include "transport/tcp/network.hpp"

namespace librds::tcp {

inline constexpr std::size_t kTinyRead = wire::kHeaderSize;

class Batch;

// Finishing a read or a write may destroy that member, but no other.
class BatchMember : public ListHook<BatchMember> {
 public:
  bool is_away() const { return errand_ != nullptr; }
  // Leaves the queue, or waits for the errand's system calls and forgets their result.
  void recall();

  bool may_go_away = false;
  // An errand has members of one path, so that its memory stays with the thread that uses the path.
  std::uint8_t path = 0;

 private:
  friend class Batch;

  Batch* errand_ = nullptr;
};

using BatchQueue = List<BatchMember, BatchMember>;

class Reader : public BatchMember {
 public:
  struct Plan {
    Operation::Kind kind = Operation::Kind::kReceive;
    int socket = -1;
    MutableBytes own_room;  // Filled before the shared buffer.
    std::size_t max_shared = std::numeric_limits<std::size_t>::max();
  };
  // What did not go into the reader's own room. Whoever keeps a copy of `buffer` keeps the bytes
  // valid. That batch's reads go on meanwhile, but bring only kTinyRead shared bytes each.
  struct Shared {
    Bytes bytes;
    const std::shared_ptr<std::byte[]>& buffer;
  };

  virtual Plan plan_read() = 0;
  virtual void finish_read(const Operation& operation, Shared shared) = 0;

 protected:
  ~Reader() = default;
};

class Writer : public BatchMember {
 public:
  virtual Operation plan_write() = 0;
  virtual void finish_write(const Operation& operation) = 0;

 protected:
  ~Writer() = default;
};

class Batch : public Errand {
 public:
  // Moves up to kMaxBatch of the queue's members that match here. False if there are none.
  bool take_from(BatchQueue& queue, auto matches) {
    count_ = 0;
    for (auto next = queue.begin(); next != queue.end() && count_ < kMaxBatch;) {
      BatchMember& member = *next++;
      if (!matches(member)) continue;
      member.unlink();
      members_[count_++] = &member;
    }
    return count_ > 0;
  }
  // Makes an errand of the members, which have to be of one path.
  void send_away();
  bool is_away() const { return is_away_; }

  void run(unsigned retries) final;

 protected:
  explicit Batch(Network& network) : network_(network) {}
  ~Batch() = default;

  virtual void plan() = 0;
  std::span<Operation> operations() { return std::span(operations_).first(count_); }
  bool has_results() const;
  // Calls `visit(member, index)` for each that has not been recalled, and ends the errand.
  void finish_each(auto visit) {
    bool had_memory = true;
    for (std::size_t i = 0; i < count_; ++i) {
      if (members_[i] == nullptr) continue;
      members_[i]->errand_ = nullptr;
      had_memory &= try_allocating([&] { visit(*members_[i], i); });
    }
    is_away_ = false;
    // The others have had their results first, because those cannot be had again.
    if (!had_memory) throw std::bad_alloc();
  }

  Network& network_;
  std::size_t count_ = 0;
  std::array<BatchMember*, kMaxBatch> members_{};
  std::array<Operation, kMaxBatch> operations_;

 private:
  friend class BatchMember;

  bool is_away_ = false;
  std::atomic<bool> is_running_ = false;
};

class ReadBatch final : public Batch {
 public:
  explicit ReadBatch(Network& network);

  // Returns false if no reader had anything.
  bool run_here();
  bool finish() override;

 private:
  void plan() override;

  std::shared_ptr<std::byte[]> buffer_;
  std::array<std::array<iovec, 2>, kMaxBatch> pieces_;
  std::array<std::byte, kMaxBatch * kTinyRead> tiny_buffer_;
};

class WriteBatch final : public Batch {
 public:
  explicit WriteBatch(Network& network) : Batch(network) {}

  void run_here();
  bool finish() override;

 private:
  void plan() override;
};

}  // namespace librds::tcp
