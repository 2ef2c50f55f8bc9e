// One task's conversation with one remote task: what to send next, and whether what arrived is
// exactly what was due. It does no I/O.
#pragma once

#include <deque>
#include <optional>
#include <span>

#include "apps/common/numbers.hpp"
#include "apps/rds-stress/message.hpp"
#include "apps/rds-stress/parameters.hpp"

namespace librds::tools::stress {

class Pair {
 public:
  // A request that has not been answered yet.
  struct Due {
    std::uint16_t index;
    Offer offer;
  };

  // `payload` is what a verified run expects after each header.
  Pair(const Parameters& parameters, const Endpoint& local, const Endpoint& remote,
       std::span<const std::byte> payload)
      : parameters_(parameters), local_(local), remote_(remote), payload_(payload) {}

  const Endpoint& remote() const { return remote_; }
  std::size_t outstanding() const { return sent_at_.size(); }
  std::deque<Due>& due() { return due_; }

  // next_request and next_ack change nothing. Call request_sent or ack_sent once the send succeeds.
  MessageHeader next_request() const;
  void request_sent(Clock::time_point time);
  MessageHeader next_ack() const;
  void ack_sent();

  // Throws unless this is the next message, intact. `size` is the datagram's full size, which
  // exceeds that of `bytes` if it was truncated. A request joins due(). Returns nothing for a
  // repeat that is marked as a retry.
  std::optional<MessageHeader> receive(std::span<const std::byte> bytes, std::size_t size);
  // Call this after an ack, to get the time at which its request was sent.
  Clock::time_point take_send_time();

 private:
  [[noreturn]] void reject(std::string_view what) const;
  void check_envelope(const MessageHeader& header, std::size_t size) const;
  void check_payload(std::span<const std::byte> payload) const;
  void accept_request(const MessageHeader& header);
  void accept_ack(const MessageHeader& header);
  void advance(std::uint16_t& index) const { index = (index + 1U) % parameters_.depth; }

  const Parameters& parameters_;
  Endpoint local_;
  Endpoint remote_;
  std::span<const std::byte> payload_;
  std::uint32_t send_sequence_ = 0;
  std::uint32_t receive_sequence_ = 0;
  std::uint16_t send_index_ = 0;
  std::uint16_t expected_request_index_ = 0;
  std::uint16_t expected_ack_index_ = 0;
  std::deque<Clock::time_point> sent_at_;
  std::deque<Due> due_;
};

}  // namespace librds::tools::stress
