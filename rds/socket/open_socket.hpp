// A socket as the application holds it, from rds_socket until its last descriptor is closed.
#pragma once

#include <rds/rds.h>

#include <boost/container/small_vector.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <memory>
#include <optional>

#include "rds/engine/waiter.hpp"
#include "rds/socket/binding.hpp"
#include "rds/socket/congestion_hint.hpp"
#include "rds/socket/descriptor.hpp"

namespace librds {

class Library;

struct SocketOptions {
  PortOptions port;
  std::optional<TransportKind> transport;  // Chosen with SO_RDS_TRANSPORT, or by bind.
  std::optional<Endpoint> local;
  std::optional<Endpoint> connected;
  Duration send_timeout = Waiter::kForever;
  Duration receive_timeout = Waiter::kForever;
  int timestamp_option = 0;  // The SO_TIMESTAMP variant that is on.
  rds_rx_trace_so trace{};
  bool zerocopy = false;
  bool has_sent = false;  // The TOS is fixed from then on.
};

class OpenSocket : Pinned,
                   public boost::intrusive_ref_counter<OpenSocket, boost::thread_unsafe_counter> {
 public:
  OpenSocket(Library& library, Descriptor descriptor, std::uint64_t inode);

  Library& library() const { return library_; }
  Descriptor& descriptor() { return descriptor_; }
  std::uint64_t inode() const { return inode_; }
  Binding* binding() const { return binding_.get(); }
  Port* port() const { return binding_ ? binding_->port() : nullptr; }
  bool is_closed() const { return closed_; }
  // Why there is no port.
  Status absence() const;

  // Closes the socket when its last holder has gone, even if that one did not use rds_close.
  Status watch_holders();
  void set_binding(std::unique_ptr<Binding> binding);
  void replace_binding(std::unique_ptr<Binding> binding);
  // Wakes the calls that wait on this socket.
  void notify(ChangeSignal::Sleepers woken = ChangeSignal::Sleepers::kAll);
  // Does so when it fires.
  Timer& alarm() { return alarm_; }
  void handle_node_gone();
  // Frees the port, and leaves the rest to linger.
  void close();

  // A name that has passed the checks of a send.
  struct LastDestination {
    sockaddr_in6 name{};
    socklen_t length = 0;
    Endpoint endpoint;
  };

  SocketOptions options;
  LastDestination last_destination;
  CongestionHint congestion_hint;
  // The numbers under which the table lists it.
  boost::container::small_vector<int, 2> listed_descriptors;
  bool was_hosted_before_bulk_close = false;
  bool is_binding = false;
  bool has_made_transfers = false;
  bool uses_own_memory = false;  // The device has been given memory of this process.

 private:
  Library& library_;
  Descriptor descriptor_;
  std::uint64_t inode_;
  Watch holders_watch_;
  Timer alarm_;
  bool closed_ = false;
  std::unique_ptr<Binding> retired_binding_;  // A call in another thread may still point at it.
  std::unique_ptr<Binding> binding_;
};

using SocketRef = boost::intrusive_ptr<OpenSocket>;

}  // namespace librds
