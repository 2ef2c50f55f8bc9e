// One end of a run. The two ends keep in step by reports on a control port, each of which holds
// the whole state, so that a run also ends over a transport that loses messages.
#pragma once

#include <chrono>
#include <deque>
#include <vector>

#include "tests/traffic/channel.hpp"
#include "tests/traffic/options.hpp"
#include "tests/traffic/stream.hpp"

namespace traffic {

class Exchange {
 public:
  explicit Exchange(Options options);

  // Prints the result, and says whether it is a pass.
  bool run();

 private:
  using Clock = std::chrono::steady_clock;

  enum class Phase : std::uint64_t { kSending, kSentAll, kReceivedAll, kLeaving };
  enum class Flood : std::uint64_t { kFilling, kUsingOthers, kReleased };

  struct Report {
    std::uint64_t life = 0;  // When the process started
    std::uint64_t peer_life = 0;
    std::uint64_t sent = 0;
    std::uint64_t peer_sent = 0;  // From the peer's last report, which opens its window
    std::uint64_t received = 0;
    std::uint64_t drops_left = 0;
    std::uint64_t slow_reader = 0;
    Phase phase = Phase::kSending;
    Flood flood = Flood::kFilling;
  };

  void exchange();
  void ping();
  void meet(const Report& peer);
  void read_reports();
  void send_report();
  bool read_data();
  bool send_data();
  bool flood_slow_reader();
  Channel::Sent send_one(std::size_t index);
  bool wants_to_send() const;
  void drop_if_due();
  void advance();
  void wait();
  void note_progress();
  bool reads(std::size_t index) const;
  bool met() const { return peer_.life != 0 && peer_.peer_life == own_.life; }
  bool print_result() const;

  Options options_;
  Channel control_;
  std::deque<Channel> channels_;
  std::vector<Stream> streams_;
  std::vector<std::uint64_t> next_numbers_;
  std::vector<std::byte> inbox_;
  std::vector<std::byte> outbox_;

  Report own_;
  Report peer_;
  Report reported_;
  Tally tally_;
  std::uint64_t pings_ = 0;
  std::uint64_t pongs_ = 0;
  std::uint64_t enobufs_ = 0;
  std::uint64_t sent_at_drop_ = 0;
  std::uint64_t sent_beside_flood_ = 0;
  std::uint64_t restarts_ = 0;
  Clock::time_point started_;
  Clock::time_point progressed_;
  Clock::time_point pinged_;
  Clock::time_point last_report_;
  Clock::duration longest_stall_{};
};

}  // namespace traffic
