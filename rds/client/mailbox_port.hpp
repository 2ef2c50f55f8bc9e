// A holder's side of a socket that has a mailbox. All holders are alike, and none needs a host in
// order to send, receive or set an option. Being in the hosting process only means that a call does
// the host's part itself.
#pragma once

#include <unordered_map>

#include "rds/client/host_link.hpp"
#include "rds/client/open_socket.hpp"
#include "rds/client/shadows.hpp"
#include "rds/mailbox/outbox.hpp"
#include "rds/mailbox/reader.hpp"

namespace librds::attach {

class MailboxPort final : public Binding, Port, public ListHook<ToRejoin>, public ListHook<ToWake> {
 public:
  enum class Standing : std::uint8_t { kWithoutHost, kRejoining, kJoined, kHostedHere, kFailed };

  // The caller then passes the port to one of the link's `add_` functions.
  MailboxPort(OpenSocket& owner, std::shared_ptr<HostLink> link, std::shared_ptr<Mailbox> mailbox,
              const Endpoint& local, TransportKind transport);
  ~MailboxPort() override;

  bool lock() override;
  void unlock() override;
  void show_connected(const Endpoint& peer) override;
  void request_acks() override;
  bool is_drained() const override;
  void close() override;
  bool has_finished() const override;
  void offer_shortcut(int fd, std::optional<bool> may_spin) override;

  Endpoint local() const override { return local_; }
  TransportKind transport() const override { return transport_; }

  // The link, the channel and the code that handles a fork use these.
  OpenSocket& owner() const { return owner_; }
  std::uint64_t inode() const { return owner_.inode(); }
  HostLink& link() const { return *link_; }
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  std::uint64_t generation() const { return page_.host.generation; }
  bool has_host() const override {
    return standing_ == Standing::kJoined || standing_ == Standing::kHostedHere;
  }
  bool has_failed() const override { return standing_ == Standing::kFailed; }
  void set_standing(Standing standing);
  Request rejoin_request() const;
  std::array<int, 2> rejoin_descriptors() const;
  void handle_host_gone();
  void repair_if_abandoned();
  // Returns once the host has seen what the mailbox holds, unless there is none or it is stopped.
  void let_host_catch_up();
  void tell_host();
  // Asks for a ring to the message's destination, and does without if there is none to be had.
  void open_ring(const Outgoing& outgoing);
  // From now on calls give EHOSTDOWN, once the inbox has been read.
  void fail(const Status& reason);

 private:
  friend class Shortcut;

  Status configure(const PortOptions& options) override;
  Readiness readiness() const override;
  bool take_congestion_lifted() override;

  Status send(const Outgoing& outgoing) override;
  Status check_send(const Outgoing& outgoing) override;
  Status cancel(const Endpoint& to) override;
  Result<Unacked> unacked(const Address& peer) override { return outbox_.unacked(peer); }
  Status reset_connections(const std::optional<Address>& peer, std::uint8_t tos) override;

  bool peek(Incoming& first) override;
  void consume() override;
  std::uint64_t unread_bytes() override { return reader_.unread_bytes(); }
  Notices notices() override;
  std::size_t take_transfer_notices(std::span<TransferNotice> into) override;
  std::size_t take_zerocopy_cookies(std::span<std::uint32_t> into) override;
  std::uint64_t take_congestion_mask() override { return page_.congestion_mask.exchange(0); }

  Result<std::uint64_t> register_region(const RegionRequest& request) override;
  Status free_region(std::uint64_t cookie, bool invalidate) override;

  // Null unless this process is the host.
  Channel* channel() const;
  Result<Answer> ask(Request request, HostLink::Patience patience);
  void handle_holder_death();
  void handle_broken_mutex();
  int try_mutex();
  bool try_lock();
  void show_token();
  void release_mutex();
  int wait_for_mutex();
  void forget_permits();
  Permit* find_permit(const Endpoint& to);
  Status refuse_as_full() const;
  bool is_ahead_of_host(std::uint32_t length);
  Status check_destination(const Outgoing& outgoing);
  Status ask_for_permit(const Outgoing& outgoing);
  Status append(const Outgoing& outgoing, SendRecord::Kind kind);
  Status send_with_transfer(const Outgoing& outgoing);
  void shrink_later();
  void shrink();

  // mailbox_port_rings.cpp
  Result<Answer> ask_for_area(std::uint16_t port, std::uint32_t id, std::uint32_t area);
  bool seems_host_stuck();
  Pairs::Pair* find_ring(const Outgoing& outgoing);
  void grow_ring(Pairs::Pair& pair, const Outgoing& outgoing);
  void wait_for_local_delivery();
  // Nothing if the message has to go through the host.
  std::optional<Status> send_through_ring(const Outgoing& outgoing);

  OpenSocket& owner_;
  std::shared_ptr<HostLink> link_;  // Null once it has failed.
  std::shared_ptr<Mailbox> mailbox_;
  MailboxPage& page_;
  OutboxWriter outbox_{*mailbox_};
  Endpoint local_;
  // Even a look at its readiness renews its snapshot.
  mutable MailboxReader reader_{*mailbox_, local_.address, [this] { owner_.close_shortcuts(); }};
  TransportKind transport_;
  // A thread that has kept the mutex for longer than kPatienceForHolder.
  std::atomic<pid_t> silent_holder_ = -1;
  std::atomic<bool> has_broken_mutex_ = false;
  Standing standing_ = Standing::kWithoutHost;
  std::unordered_map<Address, Permit, AddressHash> permits_;
  std::pair<const Address, Permit>* last_permit_ = nullptr;
  std::shared_ptr<Deeds> permits_deeds_;  // Those under which the permits were given
  std::uint64_t bytes_since_look_ = 0;
  std::uint64_t sent_at_look_ = 0;
  std::optional<std::uint64_t> taken_at_ring_request_;
  Timer shrink_timer_;
  Shadows shadows_;
};

}  // namespace librds::attach
