#include "transport/tls/reasons.hpp"

#include "transport/tls/openssl.hpp"

namespace librds::tls {
namespace {

constexpr int alert(int description) { return SSL_AD_REASON_OFFSET + description; }

Text explain_peers_certificate(const Evidence& evidence) {
  switch (evidence.verify_result) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return concat("the peer's certificate has expired, or its authority's has");
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return concat("the peer's certificate is not valid yet; compare the two hosts' clocks");
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return concat("the peer's certificate does not name its address: it needs subjectAltName IP:",
                    Address{evidence.ends.peer.bytes});
    case X509_V_ERR_INVALID_PURPOSE:
      return concat("the peer's certificate does not allow both serverAuth and clientAuth");
    default:
      return concat("the peer's certificate is not trusted by RDS_TLS_CA_FILE: ",
                    openssl.X509_verify_cert_error_string(evidence.verify_result));
  }
}

// Empty if the reason is not particular to certificates.
Text explain_with_certificates(const Evidence& evidence, int reason) {
  if (evidence.verify_result != X509_V_OK) return explain_peers_certificate(evidence);
  switch (reason) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE: return concat("the peer showed no certificate");
    case alert(SSL_AD_CERTIFICATE_EXPIRED):
      return concat("the peer says that our certificate has expired; renew RDS_TLS_CERT_FILE");
    case alert(SSL_AD_BAD_CERTIFICATE):
      return concat("the peer refuses our certificate: it does not name our address as the peer ",
                    "sees it (subjectAltName IP:", Address{evidence.ends.local.bytes},
                    "), or is not valid yet");
    case alert(SSL_AD_UNSUPPORTED_CERTIFICATE):
      return concat("the peer refuses our certificate: it has to allow serverAuth and clientAuth");
    case alert(SSL_AD_CERTIFICATE_REQUIRED):
      return concat("the peer takes no signature that the key in RDS_TLS_KEY_FILE can make; use ",
                    "P-256, P-384, Ed25519 or RSA");
    case alert(SSL_AD_UNKNOWN_CA):
    case alert(SSL_AD_DECRYPT_ERROR):
      return concat("the peer does not trust our certificate's authority (its RDS_TLS_CA_FILE), ",
                    "or it uses a shared key");
    case alert(SSL_AD_HANDSHAKE_FAILURE):
      return concat("the peer takes no certificate: it may use a shared key (RDS_TLS_PSK_FILE)");
    default: return {};
  }
}

// Empty if the reason is not particular to shared keys.
Text explain_with_shared_key(int reason) {
  switch (reason) {
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
      return concat("the peer uses certificates, and this host a shared key (RDS_TLS_PSK_FILE)");
    case SSL_R_BINDER_DOES_NOT_VERIFY:
      return concat("wrong key: the peer's is on no line of RDS_TLS_PSK_FILE");
    // Which of the two is sent depends on the peer's version of OpenSSL.
    case alert(SSL_AD_ILLEGAL_PARAMETER):
    case alert(SSL_AD_DECRYPT_ERROR):
      return concat("wrong key: the peer does not accept the first line of RDS_TLS_PSK_FILE");
    case alert(SSL_AD_UNRECOGNIZED_NAME):
      return concat("the peer sees other addresses on the stream than we do; through NAT or a ",
                    "proxy, TLS needs certificates and not a shared key");
    default: return {};
  }
}

}  // namespace

Text explain(const Evidence& evidence) {
  const int reason =
      ERR_GET_LIB(evidence.error) == ERR_LIB_SSL ? ERR_GET_REASON(evidence.error) : 0;
  Text particular = evidence.uses_shared_key ? explain_with_shared_key(reason)
                                             : explain_with_certificates(evidence, reason);
  if (!particular.empty()) return particular;

  const char* words = openssl.ERR_reason_error_string(evidence.error);
  if (words == nullptr) words = "OpenSSL gives no reason";
  if (ERR_GET_REASON(evidence.error) == ERR_R_MALLOC_FAILURE) return concat("TLS has no memory");
  if (evidence.is_established) {
    return concat("a TLS record was damaged or forged on its way (", words, ")");
  }
  if (reason == SSL_R_WRONG_VERSION_NUMBER) return kPeerSpeaksPlain;
  return concat("the TLS handshake failed: ", words);
}

}  // namespace librds::tls
