// Scripted callers on the fake network that speak TLS.
#pragma once

#include <stdexcept>

#include "tests/tcp/cluster.hpp"

namespace librds::tcp {

// Calls with the keys that the cluster's settings name at the moment.
class MockCaller final : tls::Wire {
 public:
  // It believes that it calls `meant`, if that is given.
  MockCaller(Cluster& cluster, const Address& from, const Address& to,
             std::optional<Address> meant = {})
      : stream(cluster.connect(from, to)),
        cluster_(cluster),
        keyring_(open_test_keyring(cluster.settings, log_, cluster.network)),
        session_(std::move(*keyring_->open_session({from, meant.value_or(to), true}))) {}

  // Leaves its ClientHello in `unsent`.
  void begin() { session_->shake_hands(*this); }
  void flush() { stream.write_some(std::exchange(unsent, {})); }

  // Returns whether this end has finished. The other may still refuse.
  bool shake_hands() {
    std::int64_t result = -EAGAIN;
    for (int i = 0; i < 100 && result == -EAGAIN; ++i, cluster_.run_for(1ms)) {
      result = session_->shake_hands(*this);
      flush();
    }
    return result > 0;
  }

  // Leaves the record in `unsent`.
  void encrypt(const std::string& plaintext) { session_->write(*this, bytes_of(plaintext)); }

  void change_key() { session_->change_key(); }

  RawStream stream;
  std::string unsent;

 private:
  std::int64_t receive(MutableBytes room) override { return stream.read_some(room); }
  std::int64_t send(Bytes bytes) override {
    unsent += text_of(bytes);
    return std::ssize(bytes);
  }

  Cluster& cluster_;
  Time never_;
  Log log_{LogLevel::kOff, {}, never_};
  std::unique_ptr<tls::Keyring> keyring_;
  std::unique_ptr<tls::Session> session_;
};

// Calls as a member would, so over TLS if the cluster uses it. Then it sends whatever it is given.
class ScriptedMember {
 public:
  ScriptedMember(Cluster& cluster, const Address& from, const Address& to) {
    if (!cluster.settings.uses_tls()) {
      plain_.emplace(cluster.connect(from, to));
    } else if (!secure_.emplace(cluster, from, to).shake_hands()) {
      throw std::runtime_error("the scripted member's handshake failed");
    }
  }

  void write(const std::string& bytes) {
    if (plain_) return plain_->write(bytes);
    secure_->encrypt(bytes);
    secure_->stream.write(std::exchange(secure_->unsent, {}));
  }
  bool has_ended() { return (plain_ ? *plain_ : secure_->stream).has_ended(); }

 private:
  std::optional<RawStream> plain_;
  std::optional<MockCaller> secure_;
};

}  // namespace librds::tcp
