// A connection's messages that wait for the link, in the order in which they will leave.
//
// While the link keeps up, that is the order in which they came. Once it falls behind, the ports
// take turns, so that one socket's backlog does not hold up another's requests. Each port's
// messages then lie side by side as one run, and a run that has used up its turn moves to the back.
// A large message costs its port as many turns as it is worth.
//
// Turns go by port and not by socket. So a socket's messages stay behind those of an earlier socket
// on its port that still lingers, and a port event stays between the two.
//
// Invariant: messages that have a number, or were put in front, come first and belong to no run.
#pragma once

#include <map>

#include "rds/core/message.hpp"

namespace librds {

class SendQueue : Pinned {
 public:
  const MessageQueue& messages() const { return messages_; }
  bool empty() const { return messages_.empty(); }
  std::size_t size() const { return messages_.size(); }
  const Message& front() const { return messages_.front(); }
  Message& back() { return messages_.back(); }

  void push(MessageRef message) {
    if (takes_turns_) [[unlikely]]
      return push_in_turn(std::move(message));
    messages_.push_back(std::move(message));
  }
  MessageRef pop() {
    if (takes_turns_) [[unlikely]]
      return pop_in_turn();
    return messages_.pop_front();
  }
  // The link has left messages behind.
  void handle_backlog() {
    if (!takes_turns_) start_turns();
  }

  // No message on the queue may have a number.
  void push_front(MessageRef message);
  // Moves all of `numbered` to the front.
  void prepend(MessageQueue& numbered) { messages_.prepend(numbered); }
  MessageRef remove(Message& message);
  // For changes to the whole queue. The turns start again at the next backlog.
  MessageQueue& rearrange();

 private:
  struct Run {
    Message* last = nullptr;  // Null while the port has nothing queued.
    std::uint32_t spent = 0;  // The bytes sent and not yet paid for with a turn
  };
  using Runs = std::map<std::uint16_t, Run>;

  // Null if there is no memory for a port that is new.
  Run* run_of(const Message& message);
  void start_turns();
  void push_in_turn(MessageRef message);
  MessageRef pop_in_turn();

  MessageQueue messages_;
  bool takes_turns_ = false;
  std::uint32_t put_in_front_ = 0;
  Runs runs_;
  Runs::value_type* last_used_ = nullptr;
};

}  // namespace librds
