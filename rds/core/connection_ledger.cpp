// What a connection records for the node's next host, and how it goes on from such a record.
#include <algorithm>

#include "rds/core/connection.hpp"
#include "rds/core/node.hpp"

namespace librds {

void Connection::enter_in(Ledger& ledger) {
  record_ = ledger.add({.is_up = state_ == State::kUp,
                        .has_fallen_back = fallback_.has_fallen_back(),
                        .paths_in_use = static_cast<std::uint8_t>(paths_.in_use().to_ulong()),
                        .key = key_,
                        .history = history_,
                        .next_tx = next_tx_});
}

void Connection::save_history() {
  if (record_ != nullptr) record_->save(history_);
}

void Connection::save_number(const Message& message) {
  record_->next_tx = next_tx_;
  order_stores();
  if (message.place != 0) message.flow->socket.keeper()->handle_numbered(message);
}

void Connection::restore(const ConnectionRecord& earlier) {
  history_ = earlier.history;
  // The wall clock may have been set back since.
  next_tx_ = std::max(next_tx_, earlier.next_tx);
  times_up_ = earlier.is_up != 0 ? 1 : 0;
  if (earlier.is_up != 0 && has_kernel_without_acks()) {
    context_.log().warning(*this, ": the last host was killed, so messages that the peer's kernel ",
                           "had just sent may be lost");
  }
  fallback_.set_fallen_back(key_.transport == TransportKind::kRdma && earlier.has_fallen_back != 0);
  paths_.set_in_use(earlier.paths_in_use);
  if (record_ == nullptr) return;
  record_->save(history_);
  record_->is_up = earlier.is_up;
  record_->next_tx = next_tx_;
  record_->arriving = earlier.arriving;
}

void Connection::restore_arrival(std::uint64_t sequence) {
  if (history_.next_rx != sequence + 1) history_.note_received(sequence);
  save_history();
}

void Connection::resume() {
  save_history();
  // The sockets came back in any order. Numbers wrap so that 0, which is none, sorts last.
  MessageQueue& unsent = unsent_.rearrange();
  unsent.sort([](const Message& a, const Message& b) { return a.sequence - 1 < b.sequence - 1; });
  // Only a mailbox that was written over can repeat a number.
  std::uint64_t last = 0;
  unsent.extract_if(
      [&](const Message& message) {
        return message.sequence != 0 && std::exchange(last, message.sequence) == message.sequence;
      },
      [this](MessageRef message) {
        context_.log().warning(*this, ": dropped a message of port ", message->source_port,
                               ", because another mailbox claims its number");
        finish(std::move(message), TransferStatus::kDropped);
      });
  // A peer that has messages for us would otherwise wait out its backoff.
  if (times_up_ > 0 || needs_link() || fallback_.has_fallen_back()) connect_soon();
}

}  // namespace librds
