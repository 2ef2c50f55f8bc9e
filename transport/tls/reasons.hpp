// Words for why a TLS session has failed, which name the cause and the setting to look at.
#pragma once

#include "transport/tls/tls.hpp"

namespace librds::tls {

struct Evidence {
  const Ends& ends;
  bool uses_shared_key = false;
  bool is_established = false;
  long verify_result = 0;   // The result of checking the peer's certificate
  unsigned long error = 0;  // The first error in OpenSSL's queue
};

Text explain(const Evidence& evidence);

}  // namespace librds::tls
