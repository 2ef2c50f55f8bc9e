#include "transport/tls/credentials.hpp"

#include <algorithm>
#include <ctime>

#include "transport/tls/handshake_meter.hpp"

namespace librds::tls {
namespace {

// A shared key is tied to one hash, so all of these use SHA-256.
constexpr const char* kCipherSuites = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";
// A caller picks the group before it is authenticated, and a finite-field one can cost hundreds
// of times as much as these. The first list needs OpenSSL 3.5.
constexpr const char* kGroupsWithHybrid = "*X25519MLKEM768/*X25519:P-256:P-384";
constexpr const char* kGroups = "X25519:P-256:P-384";
// At least 112 bits: no RSA key below 2,048 bits, and no signature with SHA-1.
constexpr int kSecurityLevel = 2;

Status cannot_set_up() { return {ENOMEM, concat("cannot set TLS up: ", openssl_error_text())}; }

bool set_groups(SSL_CTX* context, const char* groups) {
  openssl.ERR_clear_error();
  return openssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_GROUPS_LIST, 0, const_cast<char*>(groups)) == 1;
}

// The system's openssl.cnf has had its say by now, so all that matters is set explicitly.
Result<SslContext> make_context() {
  SslContext owned(openssl.SSL_CTX_new_ex(openssl.context, nullptr, openssl.TLS_method()));
  SSL_CTX* context = owned.get();
  if (context == nullptr || openssl.SSL_CTX_set_ciphersuites(context, kCipherSuites) != 1) {
    return cannot_set_up();
  }
  if (!set_groups(context, kGroupsWithHybrid) && !set_groups(context, kGroups)) {
    return cannot_set_up();
  }
  openssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_MAX_CERT_LIST, kLargestCertificateChain, nullptr);
  openssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, nullptr);
  openssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_MAX_PROTO_VERSION, TLS1_3_VERSION, nullptr);
  openssl.SSL_CTX_set_security_level(context, kSecurityLevel);
  // Each stream has a whole handshake with a fresh key exchange, so none outlives a withdrawn key.
  openssl.SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  openssl.SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  openssl.SSL_CTX_set_num_tickets(context, 0);
  openssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, nullptr);
  // A stalled handshake holds no buffers. A session keeps them once it is established.
  openssl.SSL_CTX_ctrl(context, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN,
                       nullptr);
  return owned;
}

// OpenSSL would otherwise ask on the program's terminal.
int give_no_password(char* /*room*/, int /*size*/, int /*is_writing*/, void* /*unused*/) {
  return -1;
}

Bio reader_of(const Secret& contents) {
  return Bio(openssl.BIO_new_mem_buf(contents.size() > 0 ? contents.text().data() : "",
                                     static_cast<int>(contents.size())));
}

Result<std::vector<Certificate>> parse_certificates(const FileContents& pem) {
  const Bio reader = reader_of(pem.contents);
  std::vector<Certificate> certificates;
  while (true) {
    // Only a certificate that is made beforehand belongs to our library context.
    X509* next = openssl.X509_new_ex(openssl.context, nullptr);
    const bool is_read = reader && next != nullptr &&
                         openssl.PEM_read_bio_X509(reader.get(), &next, give_no_password, nullptr);
    Certificate owned(next);
    if (!is_read) break;
    certificates.push_back(std::move(owned));
  }
  if (ERR_GET_REASON(openssl.ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return pem.file->refuse("holds a damaged certificate: ", openssl_error_text());
  }
  openssl.ERR_clear_error();
  if (certificates.empty()) return pem.file->refuse("holds no certificate in PEM form");
  return certificates;
}

Date date_of(const ASN1_TIME* time) {
  std::tm parts{};
  if (openssl.ASN1_TIME_to_tm(time, &parts) != 1) return {};
  return Date(std::chrono::seconds(::timegm(&parts)));
}

Status use_chain(Credentials& credentials, const FileContents& pem) {
  const Result<std::vector<Certificate>> chain = parse_certificates(pem);
  if (!chain.ok()) return chain.status();
  SSL_CTX* context = credentials.context.get();
  bool is_used = openssl.SSL_CTX_use_certificate(context, chain->front().get()) == 1;
  for (const Certificate& issuer : std::span(*chain).subspan(1)) {
    is_used = is_used && openssl.SSL_CTX_ctrl(context, SSL_CTRL_CHAIN_CERT, 1, issuer.get()) == 1;
  }
  if (!is_used) return pem.file->refuse("cannot be used: ", openssl_error_text());
  X509* own = chain->front().get();
  credentials.certificate_start = date_of(openssl.X509_get0_notBefore(own));
  credentials.certificate_expiry = expiry_of(own);
  credentials.is_authority = (openssl.X509_get_extension_flags(own) & EXFLAG_CA) != 0;
  return {};
}

Status use_private_key(SSL_CTX* context, const FileContents& pem, const FileSetting& chain) {
  const Bio reader = reader_of(pem.contents);
  if (!reader) return cannot_set_up();
  const PrivateKey key(openssl.PEM_read_bio_PrivateKey_ex(reader.get(), nullptr, give_no_password,
                                                          nullptr, openssl.context, nullptr));
  if (!key) return pem.file->refuse("holds no private key in PEM form without a password");
  if (openssl.SSL_CTX_use_PrivateKey(context, key.get()) != 1 ||
      openssl.SSL_CTX_check_private_key(context) != 1) {
    return pem.file->refuse("is not the key of the first certificate in ", chain);
  }
  return {};
}

Status trust(SSL_CTX* context, const FileContents& pem) {
  const Result<std::vector<Certificate>> authorities = parse_certificates(pem);
  if (!authorities.ok()) return authorities.status();
  X509_STORE* store = openssl.SSL_CTX_get_cert_store(context);
  for (const Certificate& authority : *authorities) {
    if (openssl.X509_STORE_add_cert(store, authority.get()) != 1) return cannot_set_up();
  }
  // A cluster can then trust its own intermediate authority, and not all that the root has signed.
  openssl.X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  return {};
}

}  // namespace

Fingerprint fingerprint_of(const Secret& secret) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  Fingerprint fingerprint;
  if (openssl.EVP_Q_digest(openssl.context, "SHA256", nullptr, secret.data(), secret.size(),
                           digest.data(), nullptr) != 1) {
    return fingerprint;
  }
  // The text keeps as many digits as it has room for.
  for (const unsigned char byte : digest) {
    fingerprint += kDigits.substr(byte >> 4, 1);
    fingerprint += kDigits.substr(byte & 15, 1);
  }
  return fingerprint;
}

Date expiry_of(const X509* certificate) { return date_of(openssl.X509_get0_notAfter(certificate)); }

Result<Credentials> Credentials::from_shared_keys(const FileContents& keys) {
  Result<std::vector<Secret>> secrets = parse_shared_keys(*keys.file, keys.contents.text());
  if (!secrets.ok()) return secrets.status();
  Result<SslContext> context = make_context();
  if (!context.ok()) return context.status();
  Credentials credentials{std::move(*context)};
  for (Secret& secret : *secrets) {
    const Fingerprint fingerprint = fingerprint_of(secret);
    if (fingerprint.empty()) return cannot_set_up();
    credentials.keys.push_back({std::move(secret), fingerprint});
  }
  return credentials;
}

Result<Credentials> Credentials::from_certificates(const FileContents& chain,
                                                   const FileContents& key,
                                                   const FileContents& authorities) {
  Result<SslContext> context = make_context();
  if (!context.ok()) return context.status();
  Credentials credentials{std::move(*context)};
  Status status = use_chain(credentials, chain);
  if (status.ok()) status = use_private_key(credentials.context.get(), key, *chain.file);
  if (status.ok()) status = trust(credentials.context.get(), authorities);
  if (!status.ok()) return status;
  return credentials;
}

const char* Credentials::flaw_at(Date now) const {
  if (!keys.empty()) return nullptr;
  if (now < certificate_start) return "is not valid yet";
  return certificate_expiry < now ? "has expired" : nullptr;
}

const SharedKey* Credentials::find_key(std::string_view fingerprint) const {
  const auto found = std::ranges::find_if(
      keys, [&](const SharedKey& key) { return key.fingerprint == fingerprint; });
  return found != keys.end() ? &*found : nullptr;
}

}  // namespace librds::tls
