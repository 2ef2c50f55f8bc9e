// How a process comes to hold a socket that has a mailbox, whether it binds or adopts it.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "rds/client/mailbox_port.hpp"

namespace librds::attach {

inline constexpr Duration kPatienceForBind = std::chrono::seconds(30);
// An address that has heirs and no host gets one this soon, unless none of them may host.
inline constexpr Duration kTimeForHeirs = std::chrono::seconds(1);

// What a process needs in order to hold a bound socket.
struct Holding {
  BoundSocket socket;
  std::shared_ptr<HostLink> link;
  // How many hosts the link had lost when its host gave this out, if it did.
  std::optional<std::uint64_t> joined_after;
};

Holding holding_from(Answer& answer, std::shared_ptr<HostLink> link, std::uint64_t hosts_lost);
// EPERM if the socket's host lacks this process's terms.
Result<std::unique_ptr<MailboxPort>> open_port(OpenSocket& socket, Holding& holding);
// The socket has to have its binding and its name by now, because this may make a channel for it.
void join(MailboxPort& port, const Holding& holding);

// A host that has just started, or is just ending, fails in these ways for a moment.
bool is_passing(const Status& failure);
// Releases the lock meanwhile.
void pause_before_retry(Lane& lane);

}  // namespace librds::attach
