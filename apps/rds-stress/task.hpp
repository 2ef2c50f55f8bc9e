// One socket that keeps requests outstanding to every remote task, and acks all of theirs. It takes
// turns: it sends all that it can, then receives all that has come.
#pragma once

#include <atomic>
#include <barrier>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "apps/rds-stress/options.hpp"
#include "apps/rds-stress/pair.hpp"
#include "apps/rds-stress/tally.hpp"
#include "apps/rds-stress/transfers.hpp"

namespace librds::tools::stress {

enum class Phase : std::uint8_t {
  kRunning,
  kDraining,  // No new requests; what is outstanding finishes.
  kAborting,
};

inline constexpr std::chrono::seconds kLongestDrain{10};

// What the tasks of a process have in common.
struct Shared {
  explicit Shared(const Options& options);

  const Options& options;
  // As long as the payload of a request or an ack, whichever is larger.
  std::vector<std::byte> payload;
  std::atomic<Phase> phase = Phase::kRunning;
  KeyMeter key_meter;
  std::optional<std::barrier<>> turns;  // With --sync-always-bursty
};

class Task {
 public:
  // Binds the port. `role` is active or passive.
  Task(Shared& shared, Role role, std::size_t number);

  // Runs until the phase says to end. Throws when a check or a call fails.
  void run();

  // These two may be called from any thread.
  Tally take_tally();
  std::string connection_trouble() const;

 private:
  void size_buffer(int option) const;
  void take_turns(bool may_request);
  void drain();
  void cancel_all() const;

  // Returns how many messages it sent.
  std::size_t send_all(bool may_request);
  std::size_t post_unfenced_reads(std::size_t peer);
  bool send_ack(std::size_t peer);
  bool send_request(std::size_t peer);
  bool transmit(std::size_t peer, const MessageHeader* header, Attachment attachment);

  void wait(bool made_progress);
  // Returns false once nothing is queued.
  bool receive_one();
  // Returns the cookie among the control messages, or 0.
  rds_rdma_cookie_t take_control_messages(msghdr& message);
  void take_notification(const rds_rdma_notify& notification);
  void take_message(const Endpoint& from, std::size_t size, rds_rdma_cookie_t cookie);
  void take_ack(std::size_t peer, const MessageHeader& ack);
  void count_transfer(Transfers::Direction direction);

  std::size_t slot_of(std::size_t peer, std::uint16_t index) const {
    return peer * parameters_.depth + index;
  }
  bool is_unfenced_read(const Offer& offer) const {
    return offer.operation == RdmaOperation::kRead && !parameters_.rdma.use_fence;
  }
  bool is_parked(std::size_t peer) const {
    return (congested_ports_ & RDS_CONG_MONITOR_MASK(pairs_[peer].remote().port())) != 0;
  }
  void update_tally(auto update) {
    const std::lock_guard lock(tally_mutex_);
    update(tally_);
  }

  Shared& shared_;
  const Parameters& parameters_;
  const bool sends_requests_;
  const Endpoint local_;
  const Endpoint remote_host_;
  // It is declared before the socket, so that the socket closes before the buffers are unmapped.
  std::optional<Transfers> transfers_;
  RdsSocket socket_;
  std::vector<Pair> pairs_;
  std::vector<std::byte> outgoing_;
  std::vector<std::byte> incoming_;
  std::size_t first_peer_ = 0;
  bool buffer_full_ = false;
  bool room_reported_ = false;
  std::uint64_t congested_ports_ = 0;  // Bits as in RDS_CONG_MONITOR_MASK
  // The tokens of --async start above those of transfers, which are slot numbers.
  std::uint64_t next_token_ = std::uint64_t{1} << 32;
  std::unordered_set<std::uint64_t> unconfirmed_;
  Clock::time_point last_arrival_;
  std::mutex tally_mutex_;
  Tally tally_;
};

}  // namespace librds::tools::stress
