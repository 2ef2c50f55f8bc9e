// A send or a receive that does without the lane's lock, so that threads on different sockets share
// no lock while they copy or spin. It takes only the mutex of the socket's own mailbox.
//
// It serves the plain cases: a message through a ring, or through the mailbox of a socket whose
// host is another process. Each step either succeeds or changes nothing, and the caller then makes
// an ordinary Call. A Shortcut never takes the lane's lock, maps memory or can be cancelled.
#pragma once

#include "rds/client/mailbox_port.hpp"
#include "rds/client/shortcut_table.hpp"

namespace librds::attach {

class Shortcut : Pinned {
 public:
  enum class Direction : std::uint8_t { kSend, kReceive };
  // What is left to do under the lane's lock once the Shortcut has ended.
  enum class FollowUp : std::uint8_t { kNone, kTellHost, kWaitForHost };

  Shortcut(int fd, Direction direction);
  ~Shortcut();

  explicit operator bool() const { return is_locked_; }
  OpenSocket& socket() const { return port_->owner(); }

  bool send(const Outgoing& outgoing);
  // Call this after the last send. It ends the Shortcut.
  FollowUp finish_sending();

  // It finds only a message that needs no control message.
  bool peek(Incoming& first);
  void consume();
  // Spins after a `peek` that has failed, unless the call may not wait. True means: peek again.
  bool spin();
  bool has_spun() const { return spin_start_ != Time(); }
  // Call this after the last receive. It ends the Shortcut.
  FollowUp finish_receiving(bool may_wait);

 private:
  bool lock();
  void unlock();
  void leave();
  bool send_through_ring(Pairs::Pair& pair, const Outgoing& outgoing);
  bool send_through_outbox(const Outgoing& outgoing);
  bool begin_spin();
  bool spin_until_news(const MailboxReader::Lookout& lookout, bool expects_ring);
  void show_state(Bell bell);
  // Does the host's part for a receiver of this process. False if the host has to.
  static bool show_arrival(int fd, std::uint64_t inode);
  FollowUp follow_up_for_host() const;

  int fd_;
  ShortcutTable::Entry* entry_;
  std::atomic<bool>* claim_ = nullptr;
  MailboxPort* port_ = nullptr;
  bool is_locked_ = false;
  bool has_changed_mailbox_ = false;
  bool is_ahead_of_host_ = false;
  bool has_found_nothing_ = false;
  bool has_consumed_ = false;
  bool has_asked_descriptor_ = false;
  Time spin_start_;
  // The receiver in this process that has yet to show its message
  int receivers_descriptor_ = -1;
  std::uint64_t receiver_ = 0;
};

}  // namespace librds::attach
