// How a process comes to hold a socket that has a mailbox, whether it binds or adopts it.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "rds/client/mailbox_port.hpp"

namespace librds::attach {

inline constexpr Duration kPatienceForBind = std::chrono::seconds(30);
// An address that has lost its host gets a new one this soon from among its heirs (see
// attach/deeds.hpp), unless none of them may host.
inline constexpr Duration kTimeForHeirs = std::chrono::seconds(1);

// What a process needs in order to hold a bound socket.
struct Holding {
  BoundSocket socket;
  std::shared_ptr<HostLink> link;
  // The link's `hosts_lost` when its host gave the socket out. Nothing for an inherited socket.
  std::optional<std::uint64_t> joined_after;
};

Holding holding_from(Answer& answer, std::shared_ptr<HostLink> link, std::uint64_t hosts_lost);
// EPERM if the socket's host lacks this process's terms.
Result<std::unique_ptr<MailboxPort>> open_port(OpenSocket& socket, Holding& holding);
// Adds the port to its link. The socket has to have its binding and its name by now, because this
// may make a channel for it.
void join(MailboxPort& port, const Holding& holding);

// A host that has just started, or is just ending, fails in these ways for a moment.
bool is_passing(const Status& failure);
// Sleeps for a moment, with the lane's lock released.
void pause_before_retry(Lane& lane);

}  // namespace librds::attach
