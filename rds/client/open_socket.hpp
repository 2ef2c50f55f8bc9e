// A socket as the application holds it, from rds_socket until its last descriptor is closed.
#pragma once

#include <rds/rds.h>

#include <boost/container/small_vector.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <cstring>
#include <memory>
#include <optional>

#include "rds/client/binding.hpp"
#include "rds/client/congestion_hint.hpp"
#include "rds/client/pairs.hpp"
#include "rds/client/refusals.hpp"
#include "rds/host/residents.hpp"
#include "rds/lane/waiter.hpp"

namespace librds {

class Client;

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
  bool reports_unread_bytes = false;  // SO_RDS_INQ
  bool has_sent = false;              // The TOS is fixed from then on.
};

class OpenSocket final : public attach::Resident {
 public:
  OpenSocket(Client& client, Descriptor descriptor, std::uint64_t inode);

  Client& client() const { return client_; }
  Binding* binding() const { return binding_.get(); }
  Port* port() const { return binding_ ? binding_->port() : nullptr; }
  bool is_closed() const { return closed_; }
  // Why there is no port.
  Status absence() const;

  // Closes the socket when its last holder has gone, even if that one did not use rds_close.
  Status watch_holders();
  void set_binding(std::unique_ptr<Binding> binding);
  void notify(ChangeSignal::Sleepers woken) override;
  // Wakes the calls that wait on the socket, at their timeouts.
  Timer& alarm() { return alarm_; }
  void handle_node_gone();
  // Returns once no Shortcut uses the socket.
  void close_shortcuts() const;
  void close() override;
  void fail(const Status& reason) override;
  Result<attach::Channel*> share(const Address& address) override;

  // The last destination that passed the checks of a send, so that the next send can skip them.
  struct LastDestination {
    bool matches(const msghdr& message) const {
      const auto has_same = [&](std::size_t size) {
        return std::memcmp(message.msg_name, &name, size) == 0;
      };
      return message.msg_name != nullptr && length != 0 && message.msg_namelen == length &&
             has_same(offsetof(sockaddr_in, sin_zero)) &&
             (length == sizeof(sockaddr_in) || has_same(sizeof(sockaddr_in6)));
    }

    sockaddr_in6 name{};
    socklen_t length = 0;
    Endpoint endpoint;
  };

  SocketOptions options;
  LastDestination last_destination;
  CongestionHint congestion_hint;
  Refusals refusals;
  Pairs pairs;
  // Every call clears this before it sleeps or ends, so it heals after a siglongjmp.
  bool has_awake_receiver = false;
  // The call has seen that the reason for the descriptor's last edge has gone. A program with
  // EPOLLET may now wait for the next, so what has happened since must not hide behind the old one.
  bool owes_input_edge = false;
  bool owes_output_edge = false;
  // For RDS_WAKE_RECEIVERS. A wake that finds no receiver blocked is kept for the next.
  std::uint32_t blocked_receivers = 0;
  std::uint32_t wakes = 0;
  bool has_kept_wake = false;
  // Whether RDS_LOOP_DESCRIPTOR has been read, and whether a receive has run a round of the lane
  // since the last send, or receive that found nothing.
  bool has_loop_descriptor = false;
  bool has_just_driven = false;
  // The descriptors under which the SocketTable lists the socket.
  boost::container::small_vector<int, 2> listed_descriptors;
  bool was_hosted_before_bulk_close = false;
  bool is_binding = false;
  bool has_made_transfers = false;

 private:
  Client& client_;
  Watch holders_watch_;
  Timer alarm_;
  bool closed_ = false;
  std::unique_ptr<Binding> retired_binding_;  // A call in another thread may still point at it.
  std::unique_ptr<Binding> binding_;
};

using SocketRef = boost::intrusive_ptr<OpenSocket>;

}  // namespace librds
