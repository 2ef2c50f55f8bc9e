#include "tests/traffic/exchange.hpp"

#include <rds/testing.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "tests/traffic/info.hpp"

namespace traffic {
namespace {

using namespace std::chrono_literals;

constexpr int kRoomyBuffer = 4 << 20;
constexpr int kSlowReaderBuffer = 16 << 10;
constexpr std::uint64_t kMessagesBesideFlood = 50;
constexpr std::uint64_t kLongestFlood = 100'000;
constexpr auto kReportInterval = 250ms;
constexpr auto kWaitForMissing = 10s;
constexpr auto kWaitForFarewell = 2s;

}  // namespace

Exchange::Exchange(Options options)
    : options_(std::move(options)),
      control_(options_, options_.port, kRoomyBuffer),
      inbox_((1 << 20) + 1) {
  for (std::uint64_t index = 0; index < options_.sockets; ++index) {
    channels_.emplace_back(options_, options_.port + 1 + index,
                           index == 0 && options_.slow_reader ? kSlowReaderBuffer : kRoomyBuffer);
  }
  own_.life = std::chrono::system_clock::now().time_since_epoch().count();
  started_ = progressed_ = Clock::now();
}

bool Exchange::run() {
  bool finished = true;
  try {
    exchange();
  } catch (const std::runtime_error& error) {
    std::printf("%s: failed: %s\n", options_.local.c_str(), error.what());
    finished = false;
  }
  const bool passed = print_result() && finished;
  if (options_.info || !passed) print_info(control_.fd());
  return passed;
}

void Exchange::exchange() {
  while (true) {
    read_reports();
    bool busy = false;
    if (options_.ping_only || met()) ping();
    if (options_.ping_only) {
      if (pongs_ >= options_.pings) return;
    } else {
      if (peer_.life != 0) busy = read_data();
      if (met() && pongs_ >= options_.pings) {
        busy |= send_data();
        drop_if_due();
        advance();
      }
      send_report();
    }
    const Clock::duration idle = Clock::now() - progressed_;
    if (own_.phase == Phase::kLeaving) {
      if (peer_.phase == Phase::kLeaving || idle > kWaitForFarewell) return;
    }
    if (idle > std::chrono::seconds(options_.timeout)) {
      throw std::runtime_error(met() ? "no progress" : "no answer from the peer");
    }
    if (!busy) wait();
  }
}

void Exchange::ping() {
  const bool outstanding = pings_ > pongs_ && Clock::now() - pinged_ < 5s;
  if (pongs_ >= options_.pings || outstanding) return;
  if (control_.ping() != Channel::Sent::kYes) return;
  pings_ = pongs_ + 1;
  pinged_ = Clock::now();
}

// A peer that has restarted gets a run from the beginning.
void Exchange::meet(const Report& peer) {
  restarts_ += peer_.life != 0 ? 1 : 0;
  own_ = {.life = own_.life,
          .peer_life = peer.life,
          .drops_left = options_.drops,
          .slow_reader = options_.slow_reader ? 1U : 0U};
  peer_ = {.life = peer.life};
  tally_ = {};
  sent_at_drop_ = sent_beside_flood_ = 0;
  streams_.clear();
  for (std::uint64_t index = 0; index < options_.sockets; ++index) {
    streams_.emplace_back(own_.life ^ peer.life, index, options_.max_size);
  }
  next_numbers_.assign(options_.sockets, 0);
  if (restarts_ == 0) started_ = progressed_ = Clock::now();
}

void Exchange::read_reports() {
  while (const auto arrival = control_.receive(inbox_)) {
    if (arrival->is_pong) {
      ++pongs_;
      note_progress();
      continue;
    }
    Report report;
    if (arrival->data.size() != sizeof report) throw std::runtime_error("a damaged report");
    std::memcpy(&report, arrival->data.data(), sizeof report);
    if (report.life > peer_.life) meet(report);
    if (report.life != peer_.life || report.peer_life != own_.life) continue;
    if (std::memcmp(&report, &peer_, sizeof report) != 0) note_progress();
    peer_ = report;
    own_.peer_sent = report.sent;
  }
}

void Exchange::send_report() {
  if (options_.second && peer_.life == 0) return;
  own_.received = tally_.received;
  const bool news = own_.peer_life != reported_.peer_life || own_.phase != reported_.phase ||
                    own_.flood != reported_.flood || own_.peer_sent != reported_.peer_sent ||
                    own_.sent - reported_.sent >= (options_.window ? options_.window / 4 + 1 : 64);
  if (!news && Clock::now() - last_report_ < kReportInterval) return;
  if (control_.send(std::as_bytes(std::span(&own_, 1))) != Channel::Sent::kYes) return;
  reported_ = own_;
  last_report_ = Clock::now();
}

bool Exchange::reads(std::size_t index) const {
  return index != 0 || !options_.slow_reader || peer_.flood == Flood::kReleased;
}

bool Exchange::read_data() {
  const bool had_none = tally_.received == 0;
  bool any = false;
  for (std::size_t index = 0; index < channels_.size(); ++index) {
    for (int turn = 0; turn < 256 && reads(index); ++turn) {
      const auto arrival = channels_[index].receive(inbox_);
      if (!arrival) break;
      streams_[index].verify(arrival->data, tally_);
      any = true;
    }
  }
  if (any) note_progress();
  if (had_none && tally_.received != 0 && !options_.started.empty()) {
    std::FILE* file = std::fopen(options_.started.c_str(), "w");
    if (file == nullptr) throw std::runtime_error("cannot create " + options_.started);
    std::fclose(file);
  }
  return any;
}

Channel::Sent Exchange::send_one(std::size_t index) {
  streams_[index].compose(next_numbers_[index], outbox_);
  const Channel::Sent sent = channels_[index].send(outbox_);
  if (sent == Channel::Sent::kCongested) ++enobufs_;
  if (sent != Channel::Sent::kYes) return sent;
  ++next_numbers_[index];
  ++own_.sent;
  return sent;
}

bool Exchange::wants_to_send() const {
  if (own_.drops_left != 0 || peer_.drops_left != 0) return true;
  if (!options_.until.empty()) return access(options_.until.c_str(), F_OK) != 0;
  if (options_.seconds != 0)
    return Clock::now() - started_ < std::chrono::seconds(options_.seconds);
  return own_.sent < options_.count;
}

bool Exchange::send_data() {
  if (own_.phase != Phase::kSending) return false;
  if (peer_.slow_reader != 0 && own_.flood != Flood::kReleased) return flood_slow_reader();
  // The port that was congested has to take messages again before the run may end.
  if (peer_.slow_reader != 0 && own_.sent - next_numbers_[0] == sent_beside_flood_) {
    if (send_one(0) != Channel::Sent::kYes) return false;
    sent_beside_flood_ = UINT64_MAX;
  }
  if (!wants_to_send()) {
    own_.phase = Phase::kSentAll;
    return false;
  }
  const std::uint64_t before = own_.sent;
  for (std::size_t turn = 0; turn < std::max<std::size_t>(16, channels_.size()); ++turn) {
    if (options_.window != 0 && own_.sent - peer_.peer_sent >= options_.window) break;
    if (own_.sent == options_.count && !wants_to_send()) break;
    send_one((before + turn) % channels_.size());
  }
  return own_.sent != before;
}

// Sends to the unread port until it refuses, then shows that it stays so while the others flow.
bool Exchange::flood_slow_reader() {
  if (own_.flood == Flood::kFilling) {
    if (own_.sent > kLongestFlood) throw std::runtime_error("the unread port never congested");
    if (own_.sent - peer_.peer_sent >= 256) return false;
    const Channel::Sent sent = send_one(0);
    if (sent == Channel::Sent::kCongested) own_.flood = Flood::kUsingOthers;
    return sent != Channel::Sent::kFull;
  }
  if (sent_beside_flood_ < kMessagesBesideFlood) {
    const Channel::Sent sent = send_one(1 + sent_beside_flood_ % (channels_.size() - 1));
    if (sent == Channel::Sent::kCongested)
      throw std::runtime_error("a port that is read congested");
    if (sent == Channel::Sent::kYes) ++sent_beside_flood_;
    return sent == Channel::Sent::kYes;
  }
  if (peer_.received < kMessagesBesideFlood) return false;
  if (send_one(0) != Channel::Sent::kCongested) {
    throw std::runtime_error("the unread port did not stay congested");
  }
  own_.flood = Flood::kReleased;
  return true;
}

// Each drop waits until messages sent after the last one have arrived, so each hits a live link.
void Exchange::drop_if_due() {
  if (own_.drops_left == 0 || peer_.peer_sent <= sent_at_drop_) return;
  if (own_.sent - sent_at_drop_ < options_.count / (options_.drops + 1)) return;
  if (own_.sent == peer_.peer_sent) return;
  if (rds_test_drop(options_.local.c_str(), options_.peer.c_str()) < 0) throw_last_error("drop");
  --own_.drops_left;
  sent_at_drop_ = own_.sent;
}

void Exchange::advance() {
  if (own_.phase == Phase::kSentAll && peer_.phase >= Phase::kSentAll) {
    const bool given_up = Clock::now() - progressed_ > (options_.allow_loss ? 1s : kWaitForMissing);
    if (tally_.received >= peer_.sent || given_up) own_.phase = Phase::kReceivedAll;
  }
  if (own_.phase == Phase::kReceivedAll && peer_.phase >= Phase::kReceivedAll) {
    own_.phase = Phase::kLeaving;
    progressed_ = Clock::now();
  }
}

// A refused send is simply tried again after the timeout.
void Exchange::wait() {
  std::vector<pollfd> watched{{control_.fd(), POLLIN, 0}};
  for (std::size_t index = 0; index < channels_.size() && peer_.life != 0; ++index) {
    if (reads(index)) watched.push_back({channels_[index].fd(), POLLIN, 0});
  }
  if (rds_poll(watched.data(), watched.size(), 20) < 0) throw_last_error("poll");
}

void Exchange::note_progress() {
  const Clock::time_point now = Clock::now();
  if (own_.phase < Phase::kReceivedAll)
    longest_stall_ = std::max(longest_stall_, now - progressed_);
  progressed_ = now;
}

bool Exchange::print_result() const {
  const std::uint64_t lost = peer_.sent - std::min(peer_.sent, tally_.received);
  const std::uint64_t stall_ms = longest_stall_ / 1ms;
  std::printf(
      "%s: sent=%" PRIu64 " received=%" PRIu64 " bytes=%" PRIu64 " lost=%" PRIu64
      " repeated=%" PRIu64 " out_of_order=%" PRIu64 " corrupt=%" PRIu64 " longest_stall_ms=%" PRIu64
      " pongs=%" PRIu64 " enobufs=%" PRIu64 " peer_restarts=%" PRIu64 "\n",
      options_.local.c_str(), own_.sent, tally_.received, tally_.bytes, lost, tally_.repeated,
      tally_.out_of_order, tally_.corrupt, stall_ms, pongs_, enobufs_, restarts_);
  const bool exact = tally_.received == peer_.sent && tally_.repeated + tally_.out_of_order == 0;
  return (exact || options_.allow_loss) && tally_.corrupt == 0 &&
         (options_.max_stall == 0 || stall_ms <= options_.max_stall);
}

}  // namespace traffic
