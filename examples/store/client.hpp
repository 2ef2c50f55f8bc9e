// A client of the store, which docs/guide.md explains.
#pragma once

#include <rds/rds.hpp>
#include <stdexcept>

#include "record.hpp"

namespace store {

class Client {
 public:
  explicit Client(const std::vector<rds::Address>& replicas)
      : replicas_(replicas), socket_(rds::Socket::towards(replicas.at(0), {.first_port = 32768})) {
    socket_.watch_peers(std::chrono::seconds(1));
    socket_.watch_ports();
  }

  void put(const std::string& key, const std::string& value) {
    call({"put", next_number(), key, value});
  }
  // Empty if the key has no value.
  std::string get(const std::string& key) { return call({"get", next_number(), key}).value; }

 private:
  using Clock = std::chrono::steady_clock;

  // The time in nanoseconds, so that a later put has a higher number whichever client makes it.
  std::uint64_t next_number() {
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    return last_number_ = std::max<std::uint64_t>(last_number_ + 1, now.count());
  }

  Record call(const Record& request) {
    if (decode(encode(request)).key != request.key) throw std::invalid_argument("a key is a word");
    for (std::size_t attempt = 0; attempt < 3 * replicas_.size(); ++attempt) {
      const rds::Address& replica = replicas_[current_];
      if (std::optional<Record> answer = ask(replica, request)) return *answer;
      socket_.cancel(replica);
      current_ = (current_ + 1) % replicas_.size();
    }
    throw std::runtime_error("no replica answers");
  }

  std::optional<Record> ask(const rds::Address& replica, const Record& request) {
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(3);
    std::error_code error;
    socket_.send(replica, encode(request), {.wait = false}, error);
    while (!error) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      const rds::Message message = socket_.receive({.timeout = left}, error);
      if (says_it_is_gone(message, replica)) return std::nullopt;
      const Record answer = decode(message.text());
      if (answer.verb == "ok" && answer.number == request.number) return answer;
    }
    if (error == std::errc::timed_out || error == std::errc::no_buffer_space) return std::nullopt;
    throw std::system_error(error, rds::last_error());
  }

  static bool says_it_is_gone(const rds::Message& message, const rds::Address& replica) {
    if (const auto& event = message.peer_event) {
      return event->peer == replica.with_port(0) && event->state != rds::PeerEvent::kUp;
    }
    const auto& event = message.port_event;
    return event && event->peer == replica && event->state == rds::PortEvent::kClosed;
  }

  std::vector<rds::Address> replicas_;
  rds::Socket socket_;
  std::size_t current_ = 0;
  std::uint64_t last_number_ = 0;
};

}  // namespace store
