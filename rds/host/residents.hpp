// What a host has to know of the process that it runs in, which may have sockets of its own.
#pragma once

#include <sys/types.h>

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <optional>
#include <vector>

#include "rds/mailbox/descriptor.hpp"

namespace librds::attach {

class Channel;

// A socket that the hosting process itself holds.
class Resident : Pinned,
                 public boost::intrusive_ref_counter<Resident, boost::thread_unsafe_counter> {
 public:
  virtual ~Resident() = default;

  Descriptor& descriptor() { return descriptor_; }
  std::uint64_t inode() const { return inode_; }

  // Wakes the calls that wait on this socket.
  virtual void notify(ChangeSignal::Sleepers woken) = 0;
  // Frees the port, and leaves the rest to linger.
  virtual void close() = 0;
  // For a socket that has a mailbox: from now on its calls fail.
  virtual void fail(const Status& reason) = 0;
  // Gives it a mailbox, so that it can outlive the process. EHOSTDOWN unless it is bound to that
  // address here.
  virtual Result<Channel*> share(const Address& address) = 0;

  bool uses_own_memory = false;  // The device has been given memory of this process.

 protected:
  Resident(Descriptor descriptor, std::uint64_t inode)
      : descriptor_(std::move(descriptor)), inode_(inode) {}

 private:
  Descriptor descriptor_;
  std::uint64_t inode_;
};

class HostingProcess : Pinned {
 public:
  virtual ~HostingProcess() = default;

  virtual Resident* find_resident(std::uint64_t inode) const = 0;
  // RDS_ATTACH_GROUP as a number, if this process or its parent has looked that up.
  virtual std::optional<gid_t> known_attach_group() const = 0;
  // The process's records for an information option.
  virtual std::vector<std::byte> describe(int option) = 0;
  // The address is going to another process, which the residents have to join.
  virtual void handle_yield(const Address& address) = 0;
};

inline Status unknown_socket() { return {EHOSTDOWN, "the host does not have the socket"}; }

}  // namespace librds::attach
