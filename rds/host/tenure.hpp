// A tenure is this process's time as the host of one address: the ledger that it keeps, and how it
// goes on from the host before it.
//
// A host may be killed at any moment, so every change of host is handled like a crash. Invariants:
// - While the address's heirs_name is taken, some process holds a ledger. A new host then has no
//   links and binds no port until it has that ledger, and until each socket in it is back or has no
//   holder left. Otherwise it might resend one socket's number 10 before another's number 9.
// - Until then its own ledger says the same as the earlier one, so it can be killed too.
// - It goes on from no ledger that a later host has served after, as a stopped process may bring.
// - The wait is bounded. After it, a stand-in, which is a socket that nobody reads, keeps a missing
//   socket's port and its messages, and that socket can come back only if it had no message on the
//   wire.
#pragma once

#include <map>
#include <optional>

#include "rds/attach/deeds.hpp"
#include "rds/core/node.hpp"

namespace librds::attach {

class Tenure : Pinned {
 public:
  Tenure(Node& node, bool is_daemon);

  Node& node() const { return node_; }
  bool is_recovering() const { return stage_ != Stage::kServing; }
  bool awaits_ledger() const { return stage_ == Stage::kAwaitingLedger; }
  bool belongs_to_daemon() const { return belongs_to_daemon_; }
  // See attach/deeds.hpp. Null until the first socket has a mailbox.
  const std::shared_ptr<Deeds>& deeds() const { return deeds_; }

  // Does nothing unless a ledger is awaited.
  Status inherit(Deeds& earlier);
  // Whether the earlier host had this socket, and it is still being waited for.
  bool expects(const PortRecord& socket) const;
  // Null unless the socket has a stand-in.
  Socket* stand_in_for(const PortRecord& socket) const;
  // The earlier host may have stored a message for this socket without recording that, so that the
  // peer sends it again. Returns the stand-in's copy if it has come, and else has it turned away.
  const Message* settle_late_arrival(const Socket& stand_in, std::uint64_t inode,
                                     std::uint64_t pushed);
  void dismiss_stand_in(std::uint64_t inode);
  // The generation of the ledger that this host goes on from.
  std::uint64_t inherited_generation() const { return inherited_generation_; }
  // Enters a socket in the ledger. `pushed` is the number of messages that its inbox has had.
  Result<PortRecord*> enter(const PortRecord& socket, std::uint64_t pushed);
  // Calls Node::finish_with_kernels. If this process then stays the host after all, the node
  // resumes.
  bool wind_down();
  void remove(PortRecord& record) { ledger_->remove(record); }

 private:
  enum class Stage : std::uint8_t { kAwaitingLedger, kAwaitingSockets, kServing };

  Status open_ledger(UniqueFd heirs);
  void look();
  bool has_holder(const PortRecord& record) const;
  void serve();
  void add_stand_in(const PortRecord& socket);
  void check_stand_ins();

  Node& node_;
  Context& context_;
  bool belongs_to_daemon_;
  Stage stage_ = Stage::kServing;
  std::uint64_t inherited_generation_ = 0;
  Duration waited_{};  // Since the last sign of progress
  Time last_look_;
  Timer timer_;
  Timer wind_down_timer_;
  Mapping memory_;
  std::optional<Ledger> ledger_;
  std::shared_ptr<Deeds> deeds_;
  std::map<std::uint64_t, PortRecord*> expected_;                      // By inode.
  std::map<std::uint64_t, std::pair<PortRecord, Socket*>> stand_ins_;  // By inode.
  // The message that the earlier host was storing when it died, if any.
  Arrival arrival_;
  ConnectionKey arrival_from_;
  std::uint64_t next_rx_before_arrival_ = 0;
};

}  // namespace librds::attach
