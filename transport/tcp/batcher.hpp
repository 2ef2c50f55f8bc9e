// Gathers the reads of one round and the writes of one flush, so that they can share a system call.
// It also owns the buffers, which is why an idle stream has none.
#pragma once

#include <array>
#include <limits>
#include <memory>
#include <vector>

#include "rds/base/list.hpp"
#include "transport/tcp/burst.hpp"
#include "transport/tcp/network.hpp"

namespace librds::tcp {

inline constexpr std::size_t kTinyRead = wire::kHeaderSize;

// Finishing a read or a write may destroy that reader or writer, but no other.
class Reader : public ListHook<Reader> {
 public:
  struct Plan {
    Operation::Kind kind = Operation::Kind::kReceive;
    int socket = -1;
    MutableBytes own_room;  // Filled before the shared buffer.
    std::size_t max_shared = std::numeric_limits<std::size_t>::max();
  };

  virtual Plan plan_read() = 0;
  // `shared` is what did not go into the reader's own room. It is valid during the call.
  virtual void finish_read(const Operation& operation, Bytes shared) = 0;

 protected:
  ~Reader() = default;
};

class Writer : public ListHook<Writer> {
 public:
  virtual Operation plan_write() = 0;
  virtual void finish_write(const Operation& operation) = 0;

 protected:
  ~Writer() = default;
};

class Batcher final : public PollSource {
 public:
  explicit Batcher(Network& network);

  Network& network() const { return network_; }

  // Reads at the end of the round.
  void add_reader(Reader& reader);
  // Writes at the next `write`, or now if that fills a batch.
  void add_writer(Writer& writer);
  void write();

  // Whoever keeps a copy of this keeps the bytes of the last read valid. Reads go on meanwhile, but
  // bring only kTinyRead bytes each besides what goes into the reader's own room.
  const std::shared_ptr<std::byte[]>& read_buffer() const { return read_buffer_; }

  // Null if there is no memory.
  std::unique_ptr<Burst> borrow_burst();
  void return_burst(std::unique_ptr<Burst> burst);

  bool poll() override;
  bool prepare_to_sleep() override { return readers_.empty(); }

 private:
  bool read_batch();

  Network& network_;
  List<Reader, Reader> readers_;
  List<Writer, Writer> writers_;
  std::size_t writers_added_ = 0;
  std::array<Operation, kMaxBatch> reads_;
  std::array<Operation, kMaxBatch> writes_;
  std::shared_ptr<std::byte[]> read_buffer_;
  std::array<std::byte, kMaxBatch * kTinyRead> tiny_buffer_;
  std::vector<std::unique_ptr<Burst>> spare_bursts_;
};

}  // namespace librds::tcp
