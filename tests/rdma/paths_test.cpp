// RDS_OWN_PATH on the fake fabric.
#include "tests/rdma/cluster.hpp"
#include "transport/rdma/connect_data.hpp"

namespace librds::rdma {
namespace {

Connection& carrier_of(const Process& from, const Process& to) {
  return *from.socket->flows().at(to.address()).connection;
}

void exchange_on_paths(Cluster& cluster) {
  for (std::size_t i = 0; i < 5; ++i) {
    cluster.a.send_next(cluster.b.address(), 10'000 + i);
    cluster.b.send_next(cluster.a.address(), 64 + i);
  }
}

TEST(RdmaPaths, ASocketGetsAQueuePairWithItsTos) {
  Cluster cluster;
  cluster.a.options.owns_path = 1;
  cluster.a.options.tos = cluster.b.options.tos = 37;
  cluster.start();
  exchange_on_paths(cluster);
  ASSERT_TRUE(cluster.deliver_all(500ms));
  EXPECT_EQ(carrier_of(cluster.a, cluster.b).key().path, 1);
  EXPECT_EQ(carrier_of(cluster.a, cluster.b).link().info().service_level, 5);
  EXPECT_EQ(carrier_of(cluster.b, cluster.a).key().path, 0);
  EXPECT_EQ(cluster.b.host.resources.queue_pairs, 2);
}

TEST(RdmaPaths, NothingIsLostToBreaksOfEitherPath) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    cluster.a.options.owns_path = cluster.b.options.owns_path = 1;
    cluster.start();
    cluster.a.host.faults.break_after = seed / 2;
    exchange_on_paths(cluster);
    ASSERT_TRUE(cluster.deliver_all());
    exchange_on_paths(cluster);
    cluster.run_for(5us * seed);
    if (seed % 3 != 0) carrier_of(cluster.a, cluster.b).drop("a test");
    if (seed % 3 != 1) cluster.b.connection(cluster.a.address())->drop("a test");
    ASSERT_TRUE(cluster.deliver_all());
    EXPECT_EQ(carrier_of(cluster.a, cluster.b).key().path, 1);
    EXPECT_EQ(carrier_of(cluster.b, cluster.a).key().path, 1);
  }
}

TEST(RdmaPaths, TheIndexTakesTheByteAfterTheTos) {
  const ConnectData sent = make_connect_data(*Address::parse("10.0.0.1"),
                                             *Address::parse("10.0.0.2"), kVersion41, 37, 6);
  const EncodedConnectData encoded = encode(sent);
  EXPECT_EQ(encoded.bytes()[13], std::byte{6});
  EXPECT_EQ(decode_connect_data(encoded.bytes(), true), sent);
}

}  // namespace
}  // namespace librds::rdma
