// How a channel begins: from a socket that has messages, or from an earlier host's mailbox.
#include "rds/base/allocation.hpp"
#include "rds/host/channel.hpp"

namespace librds::attach {

Status Channel::fill() {
  if (Status met = page_.terms.offer(context_.terms()); !met.ok()) return met;
  // A holder in another process makes its own demand.
  if (holder_) {
    if (Status met = page_.terms.demand(context_.terms()); !met.ok()) return met;
  }
  OutboxWriter writer(*mailbox_);
  Status filled;
  const auto add = [&](const Outgoing& outgoing) -> Place {
    const Result<Place> place = filled.ok() ? writer.write(outgoing) : filled;
    OutboxReader::Entry entry;
    filled = place.ok() ? writer.append(*place) : place.status();
    if (filled.ok()) filled = outbox_.peek(page_.holders.sent, entry);
    if (filled.ok()) outbox_.take(entry);
    return entry.place;
  };
  for (const std::uint32_t cookie : socket_.unreported_cookies()) {
    outbox_.set_done(add({.to = socket_.local(), .zerocopy_cookie = cookie}));
  }
  socket_.for_each_sent([&](Message& message) {
    // A transfer does not outlive its link, let alone its host.
    if (message.transfer != nullptr) return;
    const iovec payload{const_cast<std::byte*>(message.payload().data()), message.length};
    Outgoing outgoing{.to = {message.flow->connection->peer(), message.destination_port},
                      .pieces = {&payload, 1},
                      .length = message.length,
                      .rdma_cookie = message.rdma_cookie};
    if (message.is_zerocopy) outgoing.zerocopy_cookie = message.zerocopy_cookie;
    message.place = add(outgoing);
    if (filled.ok() && message.sequence != 0) handle_numbered(message);
  });
  for (const auto& [peer, flow] : socket_.flows())
    peer_notes_.write(flow.connection->key(), flow.reported);
  for (Message& message : socket_.received()) {
    const Result<Place> place =
        filled.ok() ? inbox_.push(message, message.connection->key()) : filled;
    if (!place.ok()) return place.status();
    message.place = *place;
  }
  mailbox_->show_settings(socket_.options(), socket_.label.connected);
  settings_changes_ = page_.holders.settings_changes;
  return filled;
}

Status Channel::restore(bool may_resend) {
  if (Status noted = peer_notes_.restore(); !noted.ok()) return noted;
  settings_changes_ = page_.holders.settings_changes - 1;
  take_settings();
  socket_.has_had_other_host = true;
  if (const std::uint32_t own_path = page_.host.own_path; own_path != 0) {
    if (own_path > wire::kMaxPaths) return bad_request();
    socket_.fix_path(own_path - 1);
  }
  // A cancel among the records has to reach the mailbox.
  socket_.set_keeper(this);
  Status received = inbox_.restore(
      [this](const ReceiveRecord& record, Place place) { return restore_received(record, place); });
  if (!received.ok()) return received;
  restore_peers();
  if (Status sent = restore_sent(may_resend); !sent.ok()) return sent;

  // These may be left from a host that died in the middle of a step, or in a call of its own.
  page_.descriptor.receiver_is_waiting = 0;
  if (page_.host.is_raising != 0 || page_.token_in_call == kHostsToken) {
    descriptor().reread_state();
  }
  page_.descriptor.changes.wake_all();
  // No peer has told this host of congestion yet, so those who were refused try again.
  if (const std::uint64_t awaited = page_.host.awaited_ports; awaited != 0) {
    if (socket_.options().monitors_congestion != 0) {
      page_.congestion_mask |= awaited;
    } else {
      page_.congestion_lifted = 1;
    }
  }
  return {};
}

Status Channel::restore_sent(bool may_resend) {
  const Result<std::uint64_t> sent = outbox_.rewind();
  if (!sent.ok()) return sent.status();
  while (outbox_.taken() != *sent) {
    OutboxReader::Entry entry;
    if (Status found = outbox_.peek(*sent, entry); !found.ok()) return found;
    if (!may_resend && entry.record.mark != SendRecord::kDone && entry.record.sequence != 0) {
      return {EHOSTDOWN, "it missed the change of host, with messages that may or may not be lost"};
    }
    // The earlier host kept within the limit, and the holder within a send buffer beyond it.
    if ((account_->bytes + socket_.queued_footprint()) / 2 > account_->most_bytes) {
      return check_account(0);
    }
    if (Status taken = take_send(entry, true); !taken.ok()) return taken;
  }
  outbox_.finish_rewind();
  bool is_sealed = true;
  socket_.for_each_sent([&](const Message& message) {
    is_sealed &= message.sequence == 0 || outbox_.has_seal(message.place, seal_for(message));
  });
  return is_sealed ? Status() : Status(EPROTO, "no host has given a message that number");
}

void Channel::restore_peers() {
  peer_notes_.for_each([this](const PeerNotes::Note& note) {
    Connection* connection = socket_.node().find_connection(note.connection);
    if (connection == nullptr || socket_.options().peer_timeout_ms == 0) return;
    socket_.add_flow(connection->first_path()).reported =
        note.reported == PeerEvent::kUp ? PeerEvent::kUp : PeerEvent::kDown;
  });
}

Status Channel::restore_received(const ReceiveRecord& record, Place place) {
  const std::optional<Address> from = checked(record.from);
  const auto transport = static_cast<TransportKind>(record.transport);
  if (!from || transport > TransportKind::kLoop) return bad_request();
  const Result<Connection*> connection =
      socket_.node().open_connection({*from, transport, record.tos, record.path});
  if (!connection.ok()) return connection.status();
  MessageRef message = context_.pool().allocate(0);
  if (!message) return no_memory();
  message->set_length_kept_elsewhere(record.length);
  message->source_port = record.port;
  message->destination_port = socket_.local().port;
  message->peer_event = record.peer_event;
  message->rdma_cookie = record.rdma_cookie;
  message->place = place;
  message->connection = *connection;
  socket_.restore_received(std::move(message));
  // The earlier host may have died between storing an event and noting it.
  if (socket_.options().peer_timeout_ms != 0)
    peer_notes_.write((*connection)->key(), record.peer_event);
  return {};
}

Status Channel::start() {
  // A holder in this process watches the others already.
  if (own_descriptor_) {
    if (Status watched = holders_watch_.start(own_descriptor_->our_end(), 0); !watched.ok()) {
      return watched;
    }
  }
  const Result<PortRecord*> record = tenure_.enter(
      {.port = socket_.local().port, .inode = inode_, .mailbox_inode = mailbox_->inode()},
      inbox_.pushed());
  if (!record.ok()) return record.status();
  record_ = *record;
  socket_.set_keeper(this);
  socket_.add_observer(*this);
  if (holder_ && holder_->descriptor().state().get() != &page_.descriptor) {
    holder_->notify(ChangeSignal::Sleepers::kAll);
    holder_->descriptor().move_state_to(descriptor_state_in(mailbox_));
  }
  publish();
  wake();
  return {};
}

}  // namespace librds::attach
