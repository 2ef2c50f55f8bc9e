#pragma once

#include <rds/rds.hpp>

namespace api_test {

// Eight threads send, receive, poll and close on sockets that they share, at the two addresses.
// Checks that each message between the two sockets that stay open arrives once, and in order.
void run_eight_threads(const rds::Address& from, const rds::Address& to);

}  // namespace api_test
