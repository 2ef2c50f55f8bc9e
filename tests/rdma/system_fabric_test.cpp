// What can be shown of the real fabric without a device. The lab's suites show the rest.
#include <gtest/gtest.h>

#include "rds/core/node.hpp"
#include "transport/transports.hpp"

namespace librds::rdma {
namespace {

TEST(SystemFabric, QuietlyRefusesAnAddressThatIsOnNoDeviceAndNamesTheRemedy) {
  Context context({}, {}, [](LogLevel, std::string_view line) { ADD_FAILURE() << line; });
  Reactor reactor;
  ASSERT_TRUE(reactor.open().ok());
  const std::unique_ptr<Transport> transport = make_rdma_transport(context, reactor);
  for (const char* address : {"127.0.0.1", "127.9.9.9", "::1", "203.0.113.7", "2001:db8:7::7"}) {
    Node node(context, *Address::parse(address));
    testing::internal::CaptureStderr();
    const auto listener = transport->listen(node);
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    EXPECT_EQ(listener.status().code(), EADDRNOTAVAIL);
    const std::string text = listener.status().text();
    EXPECT_TRUE(text.starts_with(concat(address, " is not on an RDMA device: "))) << text;
    EXPECT_TRUE(text.ends_with("RDS_TRANSPORT=tcp")) << text;
  }
  EXPECT_TRUE(reactor.prepare_to_sleep());
}

}  // namespace
}  // namespace librds::rdma
