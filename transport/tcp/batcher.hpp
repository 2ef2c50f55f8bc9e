// Gathers the reads of one round and the writes of one flush, so that they can share a system call
// or become errands. It also owns the buffers, which is why an idle stream has none.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "rds/wire/extensions.hpp"
#include "transport/tcp/batch.hpp"
#include "transport/tcp/burst.hpp"

namespace librds::tcp {

class Batcher final : public PollSource {
 public:
  explicit Batcher(Network& network);

  Network& network() const { return network_; }

  // Reads at the end of the round.
  void add_reader(Reader& reader);
  // Writes at the next `write`, or now if that fills a batch.
  void add_writer(Writer& writer);
  void write();

  // These three are Transport's.
  void leave_errands(bool leaves) { leaves_errands_ = leaves; }
  bool has_errands() const { return !writers_.empty() || !readers_.empty(); }
  Errand* take_errand(std::uint8_t path);
  bool leaves_to_errand(const BatchMember& member) const {
    return leaves_errands_ && member.may_go_away;
  }

  // Null if there is no memory.
  std::unique_ptr<Burst> borrow_burst(std::uint8_t path);
  void return_burst(std::unique_ptr<Burst> burst);

  bool poll() override;
  bool prepare_to_sleep() override { return readers_.empty(); }

 private:
  // They are made when threads need them at the same time.
  template <typename Kind>
  using Errands = std::array<std::unique_ptr<Kind>, wire::kMaxPaths>;

  template <typename Kind>
  Errand* make_errand(BatchQueue& queue, Errands<Kind>& errands, std::uint8_t path);
  Errand* take_errand_of(std::uint8_t path);

  Network& network_;
  BatchQueue readers_;
  BatchQueue writers_;
  std::size_t writers_added_ = 0;
  bool leaves_errands_ = false;
  ReadBatch reads_{network_};
  WriteBatch writes_{network_};
  Errands<ReadBatch> read_errands_;
  Errands<WriteBatch> write_errands_;
  std::vector<std::unique_ptr<Burst>> spare_bursts_;
};

}  // namespace librds::tcp
