// What the secure links of one transport share: the keyring, the time for handshakes, and a buffer.
//
// Handshakes run under the same lock as all traffic. So they take turns, one step in a round, and
// together get at most a third of the time. The newest is served first: in a queue that is too long
// for its timeout, serving the oldest would finish none. Strangers have a queue of their own, and
// cannot take more than every other turn from the peers that we call or know.
#pragma once

#include <array>
#include <memory>

#include "rds/core/context.hpp"
#include "transport/tls/tls.hpp"

namespace librds::tcp {

class Security : Pinned {
 public:
  // A secure stream reads at most this much at a time.
  static constexpr std::size_t kMaxCiphertextRead = 128 << 10;
  // Such a read can also complete a record that an earlier one began.
  static constexpr std::size_t kPlaintextBufferSize =
      kMaxCiphertextRead + 2 * tls::kMaxRecordPayload;

  enum class Standing : std::uint8_t { kKnown, kStranger };

  class TurnTaker : public ListHook<TurnTaker> {
   public:
    // May destroy the taker.
    virtual void take_turn() = 0;

   protected:
    ~TurnTaker() = default;
  };

  class SecureLink : public ListHook<SecureLink> {
   public:
    virtual const tls::Session& session() const = 0;
    // Ends the stream, so that the next one has to pass a new handshake.
    virtual void renew() = 0;

   protected:
    ~SecureLink() = default;
  };

  Security(Context& context, std::unique_ptr<tls::Keyring> keyring);

  tls::Keyring& keyring() const { return *keyring_; }
  bool is_exempt(const Address& peer) const;

  void ask_for_turn(TurnTaker& taker, Standing standing);
  // The link is renewed if its key is withdrawn, a certificate is replaced, or the peer's expires.
  void watch_over(SecureLink& link);
  // Counts a failed handshake, and logs a warning unless the same one was logged recently.
  void report_failure(const tls::Ends& ends, std::string_view reason);

  // Holds the plaintext of one read or one record, until the next return to the batcher.
  const std::shared_ptr<std::byte[]>& plaintext_buffer() const { return plaintext_buffer_; }

 private:
  struct Warning {
    std::size_t digest = 0;
    Time repeat_at;
  };

  void give_turn();
  void review();

  Context& context_;
  std::unique_ptr<tls::Keyring> keyring_;
  std::shared_ptr<std::byte[]> plaintext_buffer_;

  std::array<List<TurnTaker, TurnTaker>, 2> waiting_;  // By standing, and the newest last
  std::size_t last_served_ = 0;
  Time next_turn_;
  Timer turn_timer_;

  List<SecureLink, SecureLink> links_;
  tls::Date all_good_until_ = tls::Date::max();
  Timer review_timer_;

  std::array<Warning, 64> warnings_;
};

}  // namespace librds::tcp
