// RDS over TCP, on any Network. docs/tcp.md describes it.
#pragma once

#include <memory>

#include "rds/core/context.hpp"
#include "transport/tcp/network.hpp"

namespace librds::tcp {

std::unique_ptr<Transport> make_transport(Context& context, std::shared_ptr<Network> network);

}  // namespace librds::tcp
