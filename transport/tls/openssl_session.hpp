// A TLS session that OpenSSL carries out, over whichever wire each call is given.
//
// With certificates, each end checks that the other's names the address at which it is seen. A
// shared key names nobody, so the caller states both addresses in the key's identity, which the key
// signs. Otherwise someone with no key could pass one member's stream on to another, or back.
#pragma once

#include "transport/tls/credentials.hpp"
#include "transport/tls/handshake_meter.hpp"

namespace librds::tls {

class OpensslSession final : public Session {
 public:
  using SharedCredentials = std::shared_ptr<const Credentials>;

  static Result<std::unique_ptr<Session>> open(const SharedCredentials& credentials,
                                               const Ends& ends, Date now);

  std::int64_t shake_hands(Wire& wire) override;
  std::int64_t read(Wire& wire, MutableBytes room) override;
  std::int64_t write(Wire& wire, Bytes plaintext) override;
  void change_key() override;
  void close(Wire& wire) override;

  std::size_t unread_size() const override { return openssl.SSL_pending(ssl_.get()); }
  std::string_view failure() const override { return failure_; }
  std::string_view cipher() const override;
  std::string_view peer_identity() const override { return peer_identity_; }
  Date good_until(const SharedCredentials& present) const;

 private:
  OpensslSession(const SharedCredentials& credentials, const Ends& ends);

  static const BIO_METHOD* wire_method();
  static OpensslSession& owner_of(const SSL* ssl);
  std::int64_t receive(MutableBytes room);
  int note_transfer(BIO* bio, std::int64_t result, int direction);

  bool set_up(Date now);
  void set_up_shared_key();
  SSL_SESSION* use_key(const SharedKey& key);
  SSL_SESSION* offer_key();
  SSL_SESSION* find_key(std::string_view identity);
  int judge_hello(int& alert);
  bool note_peer();

  void begin_call(Wire& wire);
  std::int64_t stop();
  std::int64_t fail(std::string_view reason);

  Ssl ssl_;
  Wire* wire_ = nullptr;                     // Set during a call
  std::optional<std::int64_t> wire_result_;  // The wire's result, if that has stopped the call
  HandshakeMeter meter_;
  const Ends ends_;
  const bool uses_shared_key_;
  bool is_established_ = false;
  bool is_misdirected_ = false;
  // This is dropped after the handshake, so that a session does not keep replaced keys in memory.
  SharedCredentials credentials_for_handshake_;
  std::weak_ptr<const Credentials> credentials_;
  Fingerprint key_fingerprint_;
  Date peer_expiry_;
  BoundedText<127> key_identity_;  // OpenSSL reads it after the callback has returned.
  BoundedText<255> peer_identity_;
  BoundedText<255> failure_;
};

}  // namespace librds::tls
