// OpenSSL, loaded on first use and shared with a program that may use it too.
//
// librds works in a library context of its own, and stays out of the program's way in two more
// things. Its calls run on the program's threads, so it leaves their queues of errors as it found
// them. And it stops using what OpenSSL frees at exit.
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rds/base/status.hpp"
#include "rds/base/types.hpp"

// clang-format off
#define LIBRDS_OPENSSL_FUNCTIONS(X)                                                                \
  X(ASN1_TIME_to_tm) X(BIO_clear_flags) X(BIO_free) X(BIO_get_data) X(BIO_meth_new)                \
  X(BIO_meth_set_ctrl) X(BIO_meth_set_read) X(BIO_meth_set_write) X(BIO_new) X(BIO_new_mem_buf)    \
  X(BIO_read) X(BIO_s_mem) X(BIO_set_data) X(BIO_set_flags) X(BIO_set_init) X(ERR_clear_error)     \
  X(ERR_get_error_all) X(ERR_new) X(ERR_peek_error) X(ERR_peek_last_error)                         \
  X(ERR_reason_error_string) X(ERR_set_debug) X(ERR_set_error) X(EVP_PKEY_free) X(EVP_Q_digest)    \
  X(OPENSSL_atexit) X(OPENSSL_init_crypto) X(OPENSSL_init_ssl) X(OSSL_LIB_CTX_new)                 \
  X(PEM_read_bio_PrivateKey_ex) X(PEM_read_bio_X509) X(SSL_CIPHER_find) X(SSL_CIPHER_get_name)     \
  X(SSL_CTX_callback_ctrl) X(SSL_CTX_check_private_key) X(SSL_CTX_clear_options) X(SSL_CTX_ctrl)   \
  X(SSL_CTX_free) X(SSL_CTX_get_cert_store) X(SSL_CTX_new_ex) X(SSL_CTX_set_ciphersuites)          \
  X(SSL_CTX_set_num_tickets) X(SSL_CTX_set_options) X(SSL_CTX_set_security_level)                  \
  X(SSL_CTX_use_PrivateKey) X(SSL_CTX_use_certificate) X(SSL_SESSION_free) X(SSL_SESSION_new)      \
  X(SSL_SESSION_set1_master_key) X(SSL_SESSION_set_cipher) X(SSL_SESSION_set_protocol_version)     \
  X(SSL_ctrl) X(SSL_do_handshake) X(SSL_free) X(SSL_get0_param) X(SSL_get0_peer_certificate)       \
  X(SSL_get0_verified_chain) X(SSL_get_current_cipher) X(SSL_get_rbio) X(SSL_get_shutdown)         \
  X(SSL_get_verify_result) X(SSL_key_update) X(SSL_new) X(SSL_pending) X(SSL_read)                 \
  X(SSL_session_reused) X(SSL_set_accept_state) X(SSL_set_bio) X(SSL_set_connect_state)            \
  X(SSL_set_psk_find_session_callback) X(SSL_set_psk_use_session_callback) X(SSL_set_verify)       \
  X(SSL_shutdown) X(SSL_write) X(TLS_method) X(OPENSSL_sk_num) X(OPENSSL_sk_value)                 \
  X(X509_NAME_print_ex) X(X509_STORE_add_cert) X(X509_STORE_set_flags)                             \
  X(X509_VERIFY_PARAM_set1_ip) X(X509_VERIFY_PARAM_set_time) X(X509_free) X(X509_get0_notAfter)    \
  X(X509_get0_notBefore) X(X509_get_extension_flags) X(X509_get_subject_name) X(X509_new_ex)       \
  X(X509_verify_cert_error_string)
// clang-format on

namespace librds::tls {

struct Openssl {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that is being declared.
#define LIBRDS_DECLARE_FUNCTION(name) decltype(&::name) name;
  LIBRDS_OPENSSL_FUNCTIONS(LIBRDS_DECLARE_FUNCTION)
#undef LIBRDS_DECLARE_FUNCTION

  OSSL_LIB_CTX* context;
};

// Once this has succeeded, `openssl` is valid for the rest of the process's life.
Status load_openssl();
extern Openssl openssl;

// Sets the thread's queue of errors aside, and puts it back in place of our own.
class OwnErrors : Pinned {
 public:
  OwnErrors() {
    if (openssl.ERR_peek_error() != 0) set_aside();
  }
  ~OwnErrors() {
    if (!programs_.empty() || (may_have_own_ && openssl.ERR_peek_error() != 0)) put_back();
  }

  // Saves a look at the queue, after a call that leaves no error there when it succeeds.
  void note_success() { may_have_own_ = false; }

 private:
  struct Error {
    unsigned long code;
    std::string file;
    int line;
    std::string function;
    std::optional<std::string> data;
  };

  void set_aside();
  void put_back();

  std::vector<Error> programs_;
  bool may_have_own_ = true;
};

// Holds off OpenSSL's clean-up at exit. Every use of OpenSSL needs a hold, except reading and
// writing the records of an established session, which uses only the session and our own context.
class CleanupHold : Pinned {
 public:
  CleanupHold();
  ~CleanupHold();

  // False if the clean-up has begun.
  explicit operator bool() const { return is_held_; }

 private:
  bool is_held_;
};

inline const Status kOpensslHasEnded{ECANCELED, "the program has shut OpenSSL down"};

// OpenSSL's words for the first error in the queue.
const char* openssl_error_text();

template <auto kFree>
struct Freeing {
  void operator()(auto* object) const {
    if (const CleanupHold hold; hold) (openssl.*kFree)(object);
  }
};

using Bio = std::unique_ptr<BIO, Freeing<&Openssl::BIO_free>>;
using Certificate = std::unique_ptr<X509, Freeing<&Openssl::X509_free>>;
using PrivateKey = std::unique_ptr<EVP_PKEY, Freeing<&Openssl::EVP_PKEY_free>>;
using Ssl = std::unique_ptr<SSL, Freeing<&Openssl::SSL_free>>;
using SslContext = std::unique_ptr<SSL_CTX, Freeing<&Openssl::SSL_CTX_free>>;
using SslSession = std::unique_ptr<SSL_SESSION, Freeing<&Openssl::SSL_SESSION_free>>;

}  // namespace librds::tls
