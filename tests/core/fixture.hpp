#pragma once

#include <gtest/gtest.h>

#include "tests/core/rig.hpp"

namespace librds::test {

using namespace std::chrono_literals;
using State = Connection::State;
using wire::kAckRequired;
using wire::kRetransmitted;

class CoreTest : public testing::Test, public Rig {
 protected:
  // A bound socket, and a link that is up and has nothing in its log.
  Socket& start_with_librds(const PortOptions& options = {},
                            TransportKind kind = TransportKind::kRdma) {
    start(kind);
    Socket& socket = bind(kLocalPort, options);
    open_to_librds();
    wire();
    return socket;
  }

  bool has_warned(std::string_view words) { return warnings().find(words) != std::string::npos; }

  // The pool has to outlive its messages.
  void TearDown() override {
    context().remove_nodes();
    EXPECT_EQ(context().pool().live_messages(), 0U);
    EXPECT_TRUE(registered_keys.empty());
  }
};

}  // namespace librds::test
