// TLS 1.3 as the TCP transport sees it: sessions that do no I/O of their own, and the keyring that
// makes them. Nothing here names OpenSSL. docs/security.md describes what they guarantee.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "rds/base/address.hpp"
#include "rds/base/log.hpp"
#include "rds/base/settings.hpp"
#include "rds/base/status.hpp"
#include "rds/base/types.hpp"

namespace librds::tls {

inline constexpr std::size_t kMaxRecordPayload = 16 << 10;
// One `write` never gives the wire more than this beyond its plaintext.
inline constexpr std::size_t kMaxWriteOverhead = 1024;

// No RDS stream begins with either byte, because its first byte is the top of a sequence number.
inline constexpr std::byte kAlertRecord{21};
inline constexpr std::byte kHandshakeRecord{22};

inline constexpr std::string_view kPeerSpeaksPlain =
    "the peer speaks plain RDS, not TLS; give it keys, or list it in RDS_TLS_EXEMPT";

using Date = std::chrono::sys_seconds;

struct Clocks {
  std::function<Date()> date;           // For the validity of certificates
  std::function<Duration()> stopwatch;  // For how long a step of a handshake takes

  static Clocks of_system();
};

// Where a session's ciphertext comes from and goes. Both calls give a count of bytes or a negated
// errno, and `receive` gives 0 at the end of the stream.
class Wire {
 public:
  virtual std::int64_t receive(MutableBytes room) = 0;
  virtual std::int64_t send(Bytes bytes) = 0;

 protected:
  ~Wire() = default;
};

// One end of one stream. Its calls never throw. They give a positive number on success, kFailed, or
// else the result with which the wire stopped them.
class Session : Pinned {
 public:
  // The session is of no further use, and `failure` says why.
  static constexpr std::int64_t kFailed = -EPROTO;

  virtual ~Session() = default;

  // Succeeds once the peer is authenticated. The calls below are for after that. One call does a
  // bounded amount of work, so it may give -EAGAIN while the wire has more.
  virtual std::int64_t shake_hands(Wire& wire) = 0;
  // Gives the count of bytes, which are from one record. It takes no more than that from the wire.
  virtual std::int64_t read(Wire& wire, MutableBytes room) = 0;
  // Makes one record of up to kMaxRecordPayload bytes. The wire has to take all of it.
  virtual std::int64_t write(Wire& wire, Bytes plaintext) = 0;
  // Has the next `write` move on to a new key.
  virtual void change_key() = 0;
  // Tells the peer that nothing more will come.
  virtual void close(Wire& wire) = 0;

  // What is left of the last record, for which `read` needs nothing from the wire.
  virtual std::size_t unread_size() const = 0;
  virtual std::string_view failure() const = 0;
  virtual std::string_view cipher() const = 0;
  virtual std::string_view peer_identity() const = 0;
};

struct Ends {
  Address local;
  Address peer;
  bool is_caller = false;
};

// The keys and certificates that the settings name, as their files last held them.
class Keyring : Pinned {
 public:
  virtual ~Keyring() = default;

  virtual Result<std::unique_ptr<Session>> open_session(const Ends& ends) = 0;
  // Reads the files again, and returns whether new contents have taken effect. Bad contents are
  // logged, and leave the old ones in force. It never throws.
  virtual bool reload() = 0;
  // The last moment at which a new handshake would come to the same result as this session's did.
  // It is long past if the session's key or certificates have been replaced.
  virtual Date good_until(const Session& session) const = 0;
  // When our own certificate expires, or 1970 without one.
  virtual Date certificate_expiry() const = 0;
  virtual const Clocks& clocks() const = 0;
};

// Loads OpenSSL. The settings have passed check_tls_settings, and the log outlives the keyring.
Result<std::unique_ptr<Keyring>> open_keyring(const Settings& settings, Log& log,
                                              Clocks clocks = Clocks::of_system());

// Fails in a build without OpenSSL.
Status check_built_in();

}  // namespace librds::tls
