// A TCP stream on its way from the dialer or the listener to a Stream.
#pragma once

#include <memory>

#include "transport/tcp/network.hpp"
#include "transport/tls/tls.hpp"

namespace librds::tcp {

struct Established {
  OwnedSocket socket;
  std::unique_ptr<tls::Session> session;  // Null on a plain stream. Its peer is authenticated.

  explicit operator bool() const { return static_cast<bool>(socket); }
};

}  // namespace librds::tcp
