// What a forked child keeps of its parent's bound sockets, so that it can go on with them whatever
// becomes of the parent: each one's mailbox and hidden end (mailbox/descriptor.hpp), and the deeds
// of their addresses (attach/deeds.hpp).
//
// A child adopts a socket at its first call on it. But a daemon may sleep in its own poll until a
// message comes, so the child also watches a lifeline: a pipe that ends when the parent does, or
// loses its host. It then adopts all that it still has. Every call needs the lane's lock.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "rds/attach/control_socket.hpp"
#include "rds/attach/names.hpp"

namespace librds {
class Library;
}

namespace librds::attach {

// Before a fork: gives every socket that this process hosts a mailbox. `library` may be null.
void prepare_inheritance(Library* library);
// The child calls the first in place of abandon_library_descriptors, and then the second without
// the lock.
void receive_inheritance(Library* parents);
void start_watching_lifeline();

// Each gives what it finds only once.
std::optional<BoundSocket> take_inherited_socket(std::uint64_t inode);
PassedDescriptors take_inherited_deeds(const NodeKey& node);
// For a socket that the child has closed without using it.
void drop_inherited_socket(std::uint64_t inode);

// -1 if there is none. It hangs up when it is time for `settle_inheritance`.
int parents_lifeline();
void settle_inheritance();
// Ends the lifeline that this process's children watch, so that they adopt their sockets.
void release_children();

}  // namespace librds::attach
