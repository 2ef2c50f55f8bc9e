// Bounds the time and memory that a peer can take before it is authenticated.
//
// OpenSSL reads for as long as bytes come, and allocates whatever length a hello announces. So the
// meter sees each byte first, and follows the framing of the records that are not encrypted.
#pragma once

#include <cstddef>

#include "rds/base/types.hpp"

namespace librds::tls {

// OpenSSL enforces this limit, because certificates are encrypted and the meter cannot see them.
inline constexpr long kLargestCertificateChain = 32 << 10;

class HandshakeMeter {
 public:
  void begin_step() { reads_ = 0; }
  // Returns false once the step has had its share. The rest waits in the socket for the next step.
  bool may_read() { return ++reads_ <= kReadsPerStep; }
  // Returns false if the handshake has grown too large.
  bool admit(Bytes received);

 private:
  // A record takes two reads, and an ordinary step has at most seven records.
  static constexpr int kReadsPerStep = 32;

  // A header that ends with the length of the body which follows it.
  struct Framing {
    // Returns whether the byte belongs to a body.
    bool take(std::byte byte);

    std::size_t header_size = 0;
    std::size_t length_size = 0;
    std::size_t header_taken = 0;
    std::byte type{};
    std::size_t length = 0;
    std::size_t body_left = 0;
  };

  int reads_ = 0;
  std::size_t total_ = 0;
  Framing record_{.header_size = 5, .length_size = 2};
  Framing message_{.header_size = 4, .length_size = 3};
};

}  // namespace librds::tls
