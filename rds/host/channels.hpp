// A host's channels: how a socket gets one, and which of them are polled. It knows nothing of
// control connections or of whom to trust, so the simulator can run it.
#pragma once

#include <functional>
#include <unordered_map>

#include "rds/host/channel.hpp"

namespace librds::attach {

class Channels : Pinned {
 public:
  // `ensure_round` has to bring about a call of `poll` soon.
  Channels(Context& context, Reactor& reactor, std::function<void()> ensure_round);

  // Tells this hosting process from any other.
  std::uint64_t identity() const { return identity_; }
  bool empty() const { return by_inode_.empty(); }
  Channel* find(std::uint64_t inode) const;

  // Moves a socket's messages into a new mailbox. The socket is as it was if this fails.
  Result<Channel*> add(Tenure& tenure, Socket& socket, Channel::Parts parts);
  // Goes on with a socket from an earlier host. EAGAIN if it has to come again later.
  Result<Channel*> restore(Tenure& tenure, const PortRecord& record,
                           std::optional<TransportKind> wanted, Channel::Parts parts);
  // Leaves every mailbox as it is, for the next host.
  void abandon();
  // Calls Channel::count_rings on each.
  void count_rings();

  // These two work as those of a PollSource do.
  bool poll();
  bool prepare_to_sleep();

  // A Channel calls these.
  Reactor& reactor() const { return reactor_; }
  std::uint64_t& bytes_in_rings() { return bytes_in_rings_; }
  void list_as_awake(Channel& channel);
  void remove(std::uint64_t inode) { const auto removed = by_inode_.extract(inode); }

 private:
  // `prepare` is Channel::fill or Channel::restore.
  Result<Channel*> start(Tenure& tenure, Socket& socket, Channel::Parts parts, auto prepare);

  Context& context_;
  Reactor& reactor_;
  std::function<void()> ensure_round_;
  std::uint64_t identity_;
  std::uint64_t bytes_in_rings_ = 0;
  List<Channel, Channel> awake_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Channel>> by_inode_;
};

}  // namespace librds::attach
