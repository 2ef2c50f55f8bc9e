// RDS over TCP, on any Network. docs/tcp.md describes it.
#pragma once

#include <memory>

#include "rds/core/context.hpp"
#include "transport/tcp/network.hpp"
#include "transport/tls/tls.hpp"

namespace librds::tcp {

// There has to be a keyring exactly if the settings ask for TLS.
std::unique_ptr<Transport> make_transport(Context& context, std::shared_ptr<Network> network,
                                          std::unique_ptr<tls::Keyring> keyring = nullptr);

}  // namespace librds::tcp
