// The host's side of one mailbox: it moves messages between that and a core socket. It lives until
// the socket has gone, however many holders come and go.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "rds/core/socket.hpp"
#include "rds/host/residents.hpp"
#include "rds/host/rings.hpp"
#include "rds/host/session.hpp"
#include "rds/host/tenure.hpp"
#include "rds/mailbox/inbox.hpp"
#include "rds/mailbox/outbox.hpp"
#include "rds/mailbox/peer_notes.hpp"

namespace librds::attach {

class Channels;

class Channel final : Pinned, SocketObserver, Keeper, public ListHook<Channel> {
 public:
  struct Parts {
    int hidden_descriptor() const {
      return holder ? holder->descriptor().our_end() : hidden_end.get();
    }

    std::shared_ptr<Mailbox> mailbox;
    // A socket that another process has brought has `hidden_end`. One of this process has `holder`.
    UniqueFd hidden_end;
    boost::intrusive_ptr<Resident> holder;
    std::shared_ptr<Account> account;
  };

  Channel(Channels& channels, Tenure& tenure, Socket& socket, Parts parts);
  ~Channel() override;

  // Either `fill` or `restore` comes first, and then `start`. If any fails, the socket is as it
  // was, apart from what `restore` has queued on it.
  // Fills a new mailbox with what the socket has.
  Status fill();
  // Gives a new socket what an earlier host has left in the mailbox. Without `may_resend`, a
  // message that has been on the wire makes it fail.
  Status restore(bool may_resend);
  // A new host calls this before `restore`.
  Status restore_rings();
  Status start();
  // Leaves the mailbox and the ledger as they are, for the next host.
  void abandon();

  // This process has come to hold the socket too.
  void set_holder(Resident& holder) { holder_ = &holder; }
  void add_session(Session& session);
  void remove_session(Session& session);
  bool has_sessions() const { return !sessions_.empty(); }

  Socket& socket() const { return socket_; }
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  Descriptor& descriptor() { return own_descriptor_ ? *own_descriptor_ : holder_->descriptor(); }
  bool is_closed() const { return socket_.is_closed(); }
  void close();

  // `file` receives what is to be passed with the reply.
  Status serve(const Request& request, Reply& reply, UniqueFd& file);
  // Serves the sender's kOpenRing, as the receiver.
  Status open_ring(Channel& sender, const Request& request, Reply& reply, UniqueFd& file);
  // Brings the socket's count of what is unread in its rings up to date.
  void count_rings();
  uid_t user() const { return account_->user; }
  // For the one-sided operations of a holder in this process, which work on its own memory.
  Status send_directly(const Outgoing& outgoing);
  std::size_t take_transfer_notices(std::span<TransferNotice> into);
  // Looks at what the holders have done, and returns whether there was anything.
  bool poll();
  // Asks the holders to wake the host when they next change the mailbox. False if one already has.
  bool go_to_sleep();
  void wake();
  Time last_active() const { return last_active_; }

 private:
  // A message that has been taken from the outbox, and that the node has no connection for.
  struct Parked {
    Place place;
    std::uint32_t length;
    std::uint16_t port;
  };

  void handle_socket_changed() override;
  void handle_socket_closing() override;
  void handle_socket_gone() override;
  bool keep_received(Message& message) override;
  Bytes kept_payload(const Message& message) override;
  void handle_numbered(const Message& message) override;
  void handle_done(const Message& message) override;

  // channel.cpp
  bool is_superseded();
  bool holders_have_moved() const;
  void catch_up();
  void take_settings();
  void take_sends();
  Status take_send(const OutboxReader::Entry& entry, bool is_restoring);
  std::uint32_t seal_for(const Message& message) const;
  void take_consumed();
  void retry_soon();
  Readiness readiness() const;
  bool has_local_messages() const;
  void publish();
  void handle_shrink_timer();
  void handle_receiver_timer();
  void close_for_garbage();
  Status check_account(std::uint64_t more_bytes) const;

  // channel_parking.cpp
  bool has_parked_for(const Address& peer) const {
    return !parked_.empty() && parked_.contains(peer);
  }
  Status park(const Outgoing& outgoing);
  void retry_parked();
  void cancel_parked(const Endpoint& to);
  void uncount(const Parked& message);

  // channel_rings.cpp
  void handle_bell();
  void handle_watch_timer();
  void handle_ring_timer();
  void warn_of_congestion(Connection& to_own_address);
  // Null unless that port of the socket's own address has a channel.
  Channel* find_neighbour(std::uint16_t port) const;
  void note_receiver(std::uint16_t port);
  void ring_bells();
  void end_own_rings();
  void close_rings();

  // channel_start.cpp
  void restore_peers();
  Status restore_sent(bool may_resend);
  Status restore_received(const ReceiveRecord& record, Place place);

  // channel_requests.cpp
  Status carry_out(const Request& request, Reply& reply, UniqueFd& file);
  // EAGAIN while messages in the outbox wait for room, so that no other overtakes them.
  Status check_caught_up();
  Status send_past_outbox(const Outgoing& outgoing);
  Status permit(const Request& request, Permit& permit);
  Status send_with_transfer(const Request& request);
  Status add_shadow(const Request& request, Reply& reply, UniqueFd& file);
  std::optional<MutableBytes> find_shadow(const Request& request) const;

  Channels& channels_;
  Tenure& tenure_;
  Socket& socket_;
  Context& context_;
  std::shared_ptr<Mailbox> mailbox_;
  MailboxPage& page_;
  OutboxReader outbox_{*mailbox_};
  InboxWriter inbox_{*mailbox_};
  PeerNotes peer_notes_{*mailbox_};
  std::optional<Descriptor> own_descriptor_;
  Watch holders_watch_;
  boost::intrusive_ptr<Resident> holder_;
  std::shared_ptr<Account> account_;
  std::vector<Session*> sessions_;
  std::uint64_t inode_;
  PortRecord* record_ = nullptr;  // Null before `start`, and once it has been abandoned.

  std::uint32_t settings_changes_ = 0;
  bool has_garbage_ = false;
  Time last_active_;
  Timer retry_timer_;  // Runs while the outbox's next record has been refused.
  Timer shrink_timer_;
  Timer receiver_timer_;  // Runs while a message has been left to a receiver that said it waits.

  std::map<Address, std::list<Parked>> parked_;  // Oldest first.
  Unacked parked_total_;
  Timer parked_timer_{context_.timers(), [this] { retry_parked(); }};

  std::unique_ptr<Rings> rings_;               // Null until a ring leads to this socket.
  std::vector<std::uint16_t> ring_receivers_;  // The ports that this socket may have a ring to
  Timer watch_timer_{context_.timers(), [this] { handle_watch_timer(); }};
  Timer ring_timer_{context_.timers(), [this] { handle_ring_timer(); }};

  std::vector<Mapping> shadows_;
  std::uint64_t fixed_bytes_ = Mailbox::kIdleSize;
  std::uint64_t charged_bytes_ = 0;
};

bool may_have_rings(const Socket& receiver, const DescriptorState& state);

// A client's options, within what the host allows.
PortOptions limited(PortOptions options, const Settings& settings);

// The message in a record. It points into the entry.
Outgoing outgoing_in(const OutboxReader::Entry& entry);

}  // namespace librds::attach
