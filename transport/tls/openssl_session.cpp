#include "transport/tls/openssl_session.hpp"

#include <algorithm>
#include <cassert>
#include <climits>

#include "transport/tls/reasons.hpp"

namespace librds::tls {
namespace {

constexpr std::string_view kIdentityPrefix = "librds ";

// A link-local address's interface is left out, because it differs between the hosts.
Text route_text(const Address& caller, const Address& called) {
  return concat(" ", Address{caller.bytes}, " ", Address{called.bytes});
}

}  // namespace

OpensslSession::OpensslSession(const SharedCredentials& credentials, const Ends& ends)
    : ends_(ends),
      uses_shared_key_(!credentials->keys.empty()),
      credentials_for_handshake_(credentials),
      credentials_(credentials) {}

Result<std::unique_ptr<Session>> OpensslSession::open(const SharedCredentials& credentials,
                                                      const Ends& ends, Date now) {
  const CleanupHold hold;
  if (!hold) return kOpensslHasEnded;
  const OwnErrors errors;
  std::unique_ptr<OpensslSession> session(new (std::nothrow) OpensslSession(credentials, ends));
  if (!session || !session->set_up(now)) return Status(ENOMEM, "TLS has no memory");
  return std::unique_ptr<Session>(std::move(session));
}

bool OpensslSession::set_up(Date now) {
  ssl_.reset(openssl.SSL_new(credentials_for_handshake_->context.get()));
  SSL* ssl = ssl_.get();
  const BIO_METHOD* method = wire_method();
  BIO* bio = ssl != nullptr && method != nullptr ? openssl.BIO_new(method) : nullptr;
  if (bio == nullptr) return false;
  openssl.BIO_set_data(bio, this);
  openssl.BIO_set_init(bio, 1);
  openssl.SSL_set_bio(ssl, bio, bio);
  (ends_.is_caller ? openssl.SSL_set_connect_state : openssl.SSL_set_accept_state)(ssl);
  // With a shared key no authority is trusted, so the caller refuses every certificate, and the
  // other end asks for none.
  if (ends_.is_caller || !uses_shared_key_) {
    openssl.SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  if (uses_shared_key_) {
    set_up_shared_key();
    return true;
  }
  X509_VERIFY_PARAM* demands = openssl.SSL_get0_param(ssl);
  openssl.X509_VERIFY_PARAM_set_time(demands, now.time_since_epoch().count());
  const auto address = std::span(ends_.peer.bytes).last(ends_.peer.is_ipv4() ? 4 : 16);
  return openssl.X509_VERIFY_PARAM_set1_ip(demands, address.data(), address.size()) == 1;
}

// ---- The wire ----

// Null if there is no memory.
const BIO_METHOD* OpensslSession::wire_method() {
  static constinit BIO_METHOD* method = nullptr;
  if (method != nullptr) return method;
  method = openssl.BIO_meth_new(BIO_TYPE_SOURCE_SINK, "librds wire");
  if (method == nullptr) return nullptr;
  openssl.BIO_meth_set_read(method, [](BIO* bio, char* room, int size) {
    auto& session = *static_cast<OpensslSession*>(openssl.BIO_get_data(bio));
    const MutableBytes bytes = std::as_writable_bytes(std::span(room, size));
    return session.note_transfer(bio, session.receive(bytes), BIO_FLAGS_READ);
  });
  openssl.BIO_meth_set_write(method, [](BIO* bio, const char* start, int size) {
    auto& session = *static_cast<OpensslSession*>(openssl.BIO_get_data(bio));
    const Bytes bytes = std::as_bytes(std::span(start, size));
    return session.note_transfer(bio, session.wire_->send(bytes), BIO_FLAGS_WRITE);
  });
  openssl.BIO_meth_set_ctrl(
      method, [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH; });
  return method;
}

OpensslSession& OpensslSession::owner_of(const SSL* ssl) {
  return *static_cast<OpensslSession*>(openssl.BIO_get_data(openssl.SSL_get_rbio(ssl)));
}

std::int64_t OpensslSession::receive(MutableBytes room) {
  if (is_established_) return wire_->receive(room);
  if (!meter_.may_read()) return -EAGAIN;
  const std::int64_t result = wire_->receive(room);
  if (result <= 0 || meter_.admit(room.first(result))) return result;
  return fail("the peer's TLS handshake is too large");
}

// OpenSSL is told to try again whatever has stopped the wire, because our caller deals with that.
int OpensslSession::note_transfer(BIO* bio, std::int64_t result, int direction) {
  if (result > 0) return static_cast<int>(result);
  wire_result_ = result;
  openssl.BIO_clear_flags(bio, BIO_FLAGS_RWS);
  openssl.BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
  return -1;
}

void OpensslSession::begin_call(Wire& wire) {
  wire_ = &wire;
  wire_result_.reset();
}

// The result of a call that OpenSSL has not completed.
std::int64_t OpensslSession::stop() {
  const unsigned long error = openssl.ERR_peek_error();
  if (error == 0 && wire_result_) return *wire_result_;
  if (error == 0 && (openssl.SSL_get_shutdown(ssl_.get()) & SSL_RECEIVED_SHUTDOWN) != 0) return 0;
  if (!failure_.empty()) return kFailed;
  return fail(explain({ends_, uses_shared_key_, is_established_,
                       openssl.SSL_get_verify_result(ssl_.get()), error}));
}

RDS_COLD std::int64_t OpensslSession::fail(std::string_view reason) {
  failure_ = reason;
  return kFailed;
}

// ---- Shared keys ----

void OpensslSession::set_up_shared_key() {
  openssl.SSL_set_psk_use_session_callback(
      ssl_.get(),
      [](SSL* ssl, const EVP_MD*, const unsigned char** identity, std::size_t* size,
         SSL_SESSION** found) -> int {
        OpensslSession& session = owner_of(ssl);
        *found = session.offer_key();
        *identity = reinterpret_cast<const unsigned char*>(session.key_identity_.c_str());
        *size = session.key_identity_.view().size();
        return *found != nullptr;
      });
  openssl.SSL_set_psk_find_session_callback(
      ssl_.get(),
      [](SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** found) -> int {
        *found = owner_of(ssl).find_key({reinterpret_cast<const char*>(identity), size});
        return *found != nullptr;
      });
  // OpenSSL makes this call once it has checked the caller's key, whether or not a name was sent.
  int (*judge)(SSL*, int*, void*) = [](SSL* ssl, int* alert, void*) {
    return owner_of(ssl).judge_hello(*alert);
  };
  openssl.SSL_CTX_callback_ctrl(credentials_for_handshake_->context.get(),
                                SSL_CTRL_SET_TLSEXT_SERVERNAME_CB,
                                reinterpret_cast<void (*)()>(judge));
}

// Null if there is no memory.
SSL_SESSION* OpensslSession::use_key(const SharedKey& key) {
  constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};
  const SSL_CIPHER* cipher = openssl.SSL_CIPHER_find(ssl_.get(), kAes128GcmSha256.data());
  SslSession made(openssl.SSL_SESSION_new());
  if (!made || cipher == nullptr ||
      openssl.SSL_SESSION_set1_master_key(made.get(), key.secret.data(), key.secret.size()) != 1) {
    return nullptr;
  }
  openssl.SSL_SESSION_set_cipher(made.get(), cipher);
  openssl.SSL_SESSION_set_protocol_version(made.get(), TLS1_3_VERSION);
  key_fingerprint_ = key.fingerprint;
  return made.release();
}

SSL_SESSION* OpensslSession::offer_key() {
  const SharedKey& key = credentials_for_handshake_->keys.front();
  key_identity_ =
      concat(kIdentityPrefix, key.fingerprint, route_text(ends_.local, ends_.peer)).view();
  return use_key(key);
}

// An identity that names none of our keys is tried with the first. So a tool such as `openssl
// s_client` needs only the key, and a wrong key fails in one way whatever it is called.
SSL_SESSION* OpensslSession::find_key(std::string_view identity) {
  const SharedKey* key = nullptr;
  if (identity.starts_with(kIdentityPrefix)) {
    identity.remove_prefix(kIdentityPrefix.size());
    const std::size_t length = std::min(identity.find(' '), identity.size());
    key = credentials_for_handshake_->find_key(identity.substr(0, length));
    is_misdirected_ |= route_text(ends_.peer, ends_.local) != identity.substr(length);
  }
  return use_key(key != nullptr ? *key : credentials_for_handshake_->keys.front());
}

int OpensslSession::judge_hello(int& alert) {
  if (ends_.is_caller) return SSL_TLSEXT_ERR_NOACK;
  if (openssl.SSL_session_reused(ssl_.get()) != 1) {
    alert = SSL_AD_HANDSHAKE_FAILURE;
    fail("the peer offered no shared key: it may use certificates, or have no key");
  } else if (is_misdirected_) {
    alert = SSL_AD_UNRECOGNIZED_NAME;
    fail(
        "the stream was opened between other addresses than it came with; through NAT or a proxy, "
        "TLS needs certificates and not a shared key");
  }
  return failure_.empty() ? SSL_TLSEXT_ERR_NOACK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

// ---- The handshake ----

std::int64_t OpensslSession::shake_hands(Wire& wire) {
  assert(!is_established_);
  const CleanupHold hold;
  if (!hold) return fail(kOpensslHasEnded.text());
  const OwnErrors errors;
  begin_call(wire);
  meter_.begin_step();
  if (openssl.SSL_do_handshake(ssl_.get()) != 1) return stop();
  if (!note_peer()) return fail("the TLS handshake ended without authenticating the peer");
  is_established_ = true;
  credentials_for_handshake_.reset();
  openssl.SSL_ctrl(ssl_.get(), SSL_CTRL_CLEAR_MODE, SSL_MODE_RELEASE_BUFFERS, nullptr);
  return 1;
}

// OpenSSL has refused an unauthenticated peer already. This checks again, since all depends on it.
bool OpensslSession::note_peer() {
  if (uses_shared_key_) {
    peer_identity_ = concat("key ", key_fingerprint_).view();
    return openssl.SSL_session_reused(ssl_.get()) == 1 && !is_misdirected_;
  }
  const X509* certificate = openssl.SSL_get0_peer_certificate(ssl_.get());
  if (certificate == nullptr || openssl.SSL_get_verify_result(ssl_.get()) != X509_V_OK)
    return false;

  peer_expiry_ = expiry_of(certificate);
  const auto* chain = reinterpret_cast<OPENSSL_STACK*>(openssl.SSL_get0_verified_chain(ssl_.get()));
  for (int i = 1; i < openssl.OPENSSL_sk_num(chain); ++i) {
    const auto* issuer = static_cast<const X509*>(openssl.OPENSSL_sk_value(chain, i));
    peer_expiry_ = std::min(peer_expiry_, expiry_of(issuer));
  }

  // This form escapes all that is not printable ASCII.
  const Bio printed(openssl.BIO_new(openssl.BIO_s_mem()));
  std::array<char, 255> subject;
  int size = 0;
  if (printed) {
    openssl.X509_NAME_print_ex(printed.get(), openssl.X509_get_subject_name(certificate), 0,
                               XN_FLAG_RFC2253);
    size = openssl.BIO_read(printed.get(), subject.data(), subject.size());
  }
  peer_identity_ = size > 0 ? std::string_view(subject.data(), size)
                            : concat("IP:", Address{ends_.peer.bytes}).view();
  return true;
}

std::string_view OpensslSession::cipher() const {
  return openssl.SSL_CIPHER_get_name(openssl.SSL_get_current_cipher(ssl_.get()));
}

Date OpensslSession::good_until(const SharedCredentials& present) const {
  if (uses_shared_key_)
    return present->find_key(key_fingerprint_) != nullptr ? Date::max() : Date();
  return credentials_.lock() == present ? peer_expiry_ : Date();
}

// ---- Records ----

std::int64_t OpensslSession::read(Wire& wire, MutableBytes room) {
  OwnErrors errors;
  begin_call(wire);
  const int size = static_cast<int>(std::min(room.size(), kMaxRecordPayload));
  const int count = openssl.SSL_read(ssl_.get(), room.data(), size);
  if (count <= 0) return stop();
  errors.note_success();
  return count;
}

std::int64_t OpensslSession::write(Wire& wire, Bytes plaintext) {
  assert(!plaintext.empty() && plaintext.size() <= kMaxRecordPayload);
  OwnErrors errors;
  begin_call(wire);
  const int count =
      openssl.SSL_write(ssl_.get(), plaintext.data(), static_cast<int>(plaintext.size()));
  if (count <= 0) return stop();
  errors.note_success();
  return count;
}

// SSL_key_update fails only while an earlier change is under way, or in a session that has failed.
void OpensslSession::change_key() {
  const OwnErrors errors;
  openssl.SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
}

void OpensslSession::close(Wire& wire) {
  const OwnErrors errors;
  begin_call(wire);
  openssl.SSL_shutdown(ssl_.get());
}

}  // namespace librds::tls
