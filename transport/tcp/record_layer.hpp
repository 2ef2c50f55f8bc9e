// Turns a secure stream's bursts into TLS records, and what it reads back into plaintext. It does
// no I/O, so the batcher reads and writes for a secure stream as it does for a plain one.
#pragma once

#include "transport/tcp/burst.hpp"
#include "transport/tcp/security.hpp"

namespace librds::tcp {

class RecordLayer final : tls::Wire {
 public:
  struct Plaintext {
    std::size_t in_own_room = 0;
    Bytes rest;  // In Security's buffer
  };

  RecordLayer(Security& security, std::unique_ptr<tls::Session>&& session)
      : security_(security), session_(std::move(session)) {}

  const tls::Session& session() const { return *session_; }
  const std::shared_ptr<std::byte[]>& buffer() const { return security_.plaintext_buffer(); }

  // Encrypts as much of `frames` as `records` has room for. Returns false if the session has
  // failed.
  [[nodiscard]] bool encrypt(Burst& frames, Burst& records);
  // Takes all of the ciphertext, and fills `own_room` first. Returns nothing if the session has
  // failed.
  std::optional<Plaintext> decrypt(Bytes ciphertext, MutableBytes own_room);

  // Whether the last ciphertext ended before its record did.
  bool is_inside_record() const { return is_inside_record_; }
  // Notes that the peer has fallen silent, and returns whether it had before in the same record.
  bool note_stall() { return is_inside_record_ && std::exchange(has_stalled_in_record_, true); }

 private:
  std::int64_t receive(MutableBytes room) override;
  std::int64_t send(Bytes bytes) override;
  Bytes next_record(Burst& frames, std::size_t most);

  Security& security_;
  std::unique_ptr<tls::Session> session_;
  Bytes input_;              // Set while decrypting
  Burst* output_ = nullptr;  // Set while encrypting
  std::uint32_t records_written_ = 0;
  bool is_inside_record_ = false;
  bool has_stalled_in_record_ = false;
};

}  // namespace librds::tcp
