// The socket calls, with failures as values. api.cpp turns them into the C API.
#pragma once

#include <rds/rds.h>

#include <span>

#include "rds/api/call.hpp"

namespace librds {

inline const Status kNullPointer(EFAULT, "a pointer that the call needs is null");

// lifetime.cpp
Result<int> open_socket(int domain, int type, int protocol);
Status close_socket(int fd);
Result<int> control_file(int fd, int command, void* argument);

// naming.cpp
Status bind_socket(Call& call, const sockaddr* name, socklen_t length);
Status connect_socket(Call& call, const sockaddr* name, socklen_t length);
Status get_local_name(Call& call, sockaddr* name, socklen_t* length);
Status get_peer_name(Call& call, sockaddr* name, socklen_t* length);
// Copies as much as fits, and sets `length` to the whole size.
void copy_name(const Endpoint& endpoint, void* name, socklen_t& length);

// send.cpp
Result<ssize_t> send_message(Call& call, const msghdr& message, int flags);
Result<int> send_messages(Call& call, std::span<mmsghdr> messages, int flags);
// What a non-blocking send to that name would say.
Status check_send(Call& call, void* name, socklen_t length);
Status find_destination(OpenSocket& socket, const msghdr& message, Endpoint& to);
// The sum of a message's pieces.
Result<std::size_t> total_size(const msghdr& message);

// receive.cpp
// Returns the bytes copied, or -1 at a null piece.
ssize_t scatter(Bytes payload, const msghdr& message);
Result<ssize_t> receive_message(Call& call, msghdr& message, int flags);
Result<int> receive_messages(Call& call, std::span<mmsghdr> messages, int flags, timespec* timeout);

// region_calls.cpp. Registering returns the cookie, and stores it if the caller asks.
Result<std::uint64_t> register_region(Call& call, const rds_get_mr_args& arguments);
Status free_region(Call& call, const rds_free_mr_args& arguments);

// rds_options.cpp and generic_options.cpp. A null `value` with a length has been ruled out.
Status set_rds_option(Call& call, int name, Bytes value);
Result<int> get_rds_option(Call& call, int name, void* value, socklen_t& length);
Result<int> control_device(Call& call, unsigned long request, void* argument);
Result<int> control_any_device(int fd, unsigned long request, void* argument);
Status set_generic_option(Call& call, int name, Bytes value);
Status get_generic_option(Call& call, int name, void* value, socklen_t& length);
Status set_timestamps(Call& call, int option, bool on);

// waiting_options.cpp: the options at level SOL_RDS that change how a program waits.
bool is_waiting_option(int name);
Status set_waiting_option(Call& call, int name, int value);
Result<int> get_waiting_option(Call& call, int name);

// Reads a structure from the caller's memory, at any alignment.
template <typename Value>
Value read_as(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

}  // namespace librds
