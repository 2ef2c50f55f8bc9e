#include "apps/rds-stress/pair.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "apps/common/failure.hpp"

namespace librds::tools::stress {

MessageHeader Pair::next_request() const {
  return {send_sequence_, local_, remote_, send_index_, Operation::kRequest};
}

void Pair::request_sent(Clock::time_point time) {
  ++send_sequence_;
  advance(send_index_);
  sent_at_.push_back(time);
}

MessageHeader Pair::next_ack() const {
  return {send_sequence_, local_, remote_, due_.front().index, Operation::kAck, due_.front().offer};
}

void Pair::ack_sent() {
  ++send_sequence_;
  due_.pop_front();
}

std::optional<MessageHeader> Pair::receive(std::span<const std::byte> bytes, std::size_t size) {
  const std::size_t header_size = parameters_.header_size();
  if (size < header_size) reject(fmt::format("it has only {} bytes", size));
  const MessageHeader header = decode(bytes, local_.is_ipv6());

  const auto ahead = static_cast<std::int32_t>(header.sequence - receive_sequence_);
  if (ahead < 0 && header.retry) return std::nullopt;
  check_envelope(header, size);
  if (ahead != 0) {
    reject(fmt::format("its sequence number is {}, so {}", header.sequence,
                       ahead > 0 ? "messages were lost or reordered" : "it is a repeat"));
  }
  if (parameters_.verify) check_payload(bytes.subspan(header_size));
  header.operation == Operation::kRequest ? accept_request(header) : accept_ack(header);
  ++receive_sequence_;
  return header;
}

Clock::time_point Pair::take_send_time() {
  const Clock::time_point time = sent_at_.front();
  sent_at_.pop_front();
  return time;
}

void Pair::reject(std::string_view what) const {
  throw Failure(fmt::format("check failed on message {} from {} to {}: {}", receive_sequence_,
                            remote_.to_string(), local_.to_string(), what));
}

void Pair::check_envelope(const MessageHeader& header, std::size_t size) const {
  const bool is_request = header.operation == Operation::kRequest;
  if (!is_request && header.operation != Operation::kAck) {
    reject(fmt::format("its operation is {}, neither request nor ack",
                       static_cast<int>(header.operation)));
  }
  const std::size_t expected = is_request ? parameters_.request_size : parameters_.ack_size;
  if (size != expected) reject(fmt::format("it has {} bytes instead of {}", size, expected));
  if (!header.from.same_host(remote_) || header.from.port() != remote_.port() ||
      !header.to.same_host(local_) || header.to.port() != local_.port()) {
    reject(fmt::format("its header says from {} to {}", header.from.to_string(),
                       header.to.to_string()));
  }
}

void Pair::check_payload(std::span<const std::byte> payload) const {
  if (payload.empty() || std::memcmp(payload.data(), payload_.data(), payload.size()) == 0) return;
  const auto [got, expected] = std::ranges::mismatch(payload, payload_);
  reject(fmt::format("payload byte {} is {:#04x} instead of {:#04x}", got - payload.begin(),
                     static_cast<int>(*got), static_cast<int>(*expected)));
}

void Pair::accept_request(const MessageHeader& header) {
  if (header.index != expected_request_index_) {
    reject(fmt::format("its index is {} instead of {}", header.index, expected_request_index_));
  }
  if (due_.size() == parameters_.depth) reject("it exceeds the depth");
  const Offer& offer = header.offer;
  const RdmaParameters& rdma = parameters_.rdma;
  if (offer.operation != RdmaOperation::kNone &&
      (offer.operation > RdmaOperation::kWrite || rdma.size == 0 || offer.size != rdma.size ||
       offer.vectors != rdma.vectors)) {
    reject(fmt::format("it offers RDMA operation {} on {} vectors of {} bytes, unlike the run",
                       static_cast<int>(offer.operation), offer.vectors, offer.size));
  }
  advance(expected_request_index_);
  due_.push_back({header.index, offer});
}

void Pair::accept_ack(const MessageHeader& header) {
  if (sent_at_.empty()) reject("it is an ack, but no request is outstanding");
  if (header.index != expected_ack_index_) {
    reject(fmt::format("its index is {} instead of {}", header.index, expected_ack_index_));
  }
  advance(expected_ack_index_);
}

}  // namespace librds::tools::stress
