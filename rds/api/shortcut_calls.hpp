// The sends and receives that try a Shortcut before they make an ordinary Call. They take only
// arguments that are plainly good, and leave every failure to that Call.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <span>

namespace librds {

// These return the message's length, or nothing. `has_spun` is set if the call has had its spin.
std::optional<ssize_t> send_by_shortcut(int fd, const msghdr& message, int flags);
std::optional<ssize_t> receive_by_shortcut(int fd, msghdr& message, int flags, bool& has_spun);

// These return how many messages they have moved. Only the first is waited for.
int send_by_shortcut(int fd, std::span<mmsghdr> messages, int flags);
int receive_by_shortcut(int fd, std::span<mmsghdr> messages, int flags, bool& has_spun);

}  // namespace librds
