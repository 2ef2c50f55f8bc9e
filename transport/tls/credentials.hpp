// What the TLS files held at one moment, ready for handshakes. It never changes once it is made.
#pragma once

#include "transport/tls/files.hpp"
#include "transport/tls/openssl.hpp"
#include "transport/tls/tls.hpp"

namespace librds::tls {

// A digest that tells one secret from another, and does not help to find either.
using Fingerprint = BoundedText<16>;

// The result is empty if OpenSSL has no memory.
Fingerprint fingerprint_of(const Secret& secret);
Date expiry_of(const X509* certificate);

struct SharedKey {
  Secret secret;
  Fingerprint fingerprint;
};

struct FileContents {
  const FileSetting* file;
  Secret contents;
};

struct Credentials {
  // The caller of either has to hold a CleanupHold and an OwnErrors.
  static Result<Credentials> from_shared_keys(const FileContents& keys);
  static Result<Credentials> from_certificates(const FileContents& chain, const FileContents& key,
                                               const FileContents& authorities);

  const SharedKey* find_key(std::string_view fingerprint) const;
  // Why our own certificate is not valid at `now`, or null if it is.
  const char* flaw_at(Date now) const;

  SslContext context;
  std::vector<SharedKey> keys;  // Outgoing streams use the first. Empty with certificates.
  Date certificate_start;
  Date certificate_expiry;
  bool is_authority = false;  // Our own certificate has CA:TRUE.
};

}  // namespace librds::tls
