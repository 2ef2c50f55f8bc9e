// Nodes behind a gateway, on the fake network.
#include <gtest/gtest.h>

#include "tests/tcp/cluster.hpp"
#include "tests/tls/key_folder.hpp"

namespace librds::tcp {
namespace {

using testing::IsSubstring;

// A shared key does not work through NAT. So over TLS the nodes have a certificate, which names the
// gateway and the two public addresses.
class NatCluster : public Cluster {
 public:
  NatCluster() {
    if (!settings.uses_tls()) return;
    files_.make_authority("ca");
    files_.make_certificate("host", "10.0.0.5,IP:10.0.0.7,IP:10.0.0.9");
    settings.tls_psk_file.clear();
    settings.tls_cert_file = files_.path("host.pem");
    settings.tls_key_file = files_.path("host.key");
    settings.tls_ca_file = files_.path("ca.pem");
  }

 private:
  KeyFolder files_;
};

TEST(TcpNat, OneNodeWorksAndASecondIsRefusedUntilTheFirstHasGone) {
  NatCluster cluster;
  const Address gateway = *Address::parse("10.0.0.5");
  Process& server = cluster.start(*Address::parse("10.0.0.9"));
  Process& first = cluster.start(kSmaller);
  Process& second = cluster.start(kLarger);
  for (Process* client : {&first, &second}) {
    cluster.network.put_behind_nat(client->address, gateway);
    client->send(server.address, client->address.to_string());
    cluster.run_for(3s);
  }
  server.send(gateway, "for the first");
  cluster.network.reset(kSmaller, server.address);
  cluster.run_for(10s);
  EXPECT_EQ(server.read(), Texts{"10.0.0.1"});
  EXPECT_EQ(first.read(), Texts{"for the first"});
  EXPECT_PRED_FORMAT2(IsSubstring, "NAT: the peer sees this node as 10.0.0.5", first.log);
  EXPECT_PRED_FORMAT2(IsSubstring, "NAT: the peer believes that it is 10.0.0.1", server.log);
  EXPECT_PRED_FORMAT2(IsSubstring, "refuses this node: NAT makes it appear as 10.0.0.5",
                      second.log);

  cluster.kill(first);
  cluster.run_for(10ms);
  server.send(gateway, "also for the first");
  cluster.run_for(5s);
  EXPECT_EQ(server.read(), (Texts{"10.0.0.1", "10.0.0.2"}));
  EXPECT_EQ(second.read(), Texts{});
}

TEST(TcpNat, OfTwoNodesThatCallAtOnceTheSecondIsRefused) {
  NatCluster cluster;
  const Address gateway = *Address::parse("10.0.0.5");
  Process& server = cluster.start(*Address::parse("10.0.0.9"));
  Process& first = cluster.start(kSmaller);
  Process& second = cluster.start(kLarger);
  server.is_stopped = true;
  for (Process* client : {&first, &second}) {
    cluster.network.put_behind_nat(client->address, gateway);
    client->send(server.address, client->address.to_string());
    cluster.run_for(10ms);
  }
  server.is_stopped = false;
  cluster.run_for(3s);
  server.send(gateway, "for the first");
  cluster.run_for(3s);
  EXPECT_EQ(server.read(), Texts{"10.0.0.1"});
  EXPECT_EQ(first.read(), Texts{"for the first"});
  EXPECT_EQ(second.read(), Texts{});
  EXPECT_PRED_FORMAT2(IsSubstring, "refuses this node", second.log);
}

TEST(TcpNat, AnIdleStreamStaysBecauseNoKnockCouldBringItBack) {
  for (const bool server_is_short : {true, false}) {
    NatCluster cluster;
    const Address gateway = *Address::parse("10.0.0.5");
    Process& server = cluster.start(*Address::parse("10.0.0.9"));
    Process& client = cluster.start(kSmaller);
    Process& other = cluster.start(*Address::parse("10.0.0.7"));
    cluster.network.put_behind_nat(kSmaller, gateway);
    client.send(server.address, "question");
    cluster.run_for(1s);
    Process& short_of_room = server_is_short ? server : client;
    short_of_room.host->max_sockets = 10;
    short_of_room.send(other.address, "takes a socket");
    cluster.run_for(1s);
    server.send(gateway, "late answer");
    cluster.run_for(10s);
    EXPECT_EQ(client.read(), Texts{"late answer"}) << server_is_short;
  }
}

// A server, and two private networks behind one gateway.
class TcpGateway : public testing::Test, public NatCluster {
 protected:
  TcpGateway() {
    for (const Address& inside : {kSmaller, kLarger}) network.put_behind_nat(inside, gateway);
  }

  // It believes that it is kSmaller, on the private network that the fake knows as kLarger.
  Process& start_twin() { return start(kSmaller, kLarger); }
  void part(const Address& inside, bool is_apart) {
    for (const Address& end : {inside, gateway}) network.partition(end, server.address, is_apart);
  }

  const Address gateway = *Address::parse("10.0.0.5");
  Process& server = start(*Address::parse("10.0.0.9"));
  Process& first = start(kSmaller);
};

TEST_F(TcpGateway, ANodeWithTheSamePrivateAddressIsRefused) {
  first.send(server.address, "first");
  run_for(1s);
  Process& twin = start_twin();
  twin.send(server.address, "twin");
  run_for(5s);
  EXPECT_EQ(server.connection(gateway).reconnects(), 0U);
  EXPECT_PRED_FORMAT2(IsSubstring, "refuses this node", twin.log);

  // Nor does it slip in while the first reconnects.
  first.is_stopped = true;
  network.reset(gateway, server.address);
  network.reset(kSmaller, server.address);
  server.send(gateway, "for the first");
  run_for(1500ms);
  first.is_stopped = false;
  run_for(5s);
  EXPECT_EQ(server.read(), Texts{"first"});
  EXPECT_EQ(first.read(), Texts{"for the first"});

  kill(first);
  run_for(10ms);
  server.send(gateway, "also for the first");
  run_for(5s);
  EXPECT_EQ(server.read(), (Texts{"first", "twin"}));
  EXPECT_EQ(twin.read(), Texts{});
}

TEST_F(TcpGateway, ARestartIsLetInQuicklyAndGetsWhatHasNotLeft) {
  first.send(server.address, "hello");
  run_for(1s);
  Process* client = &first;
  for (const bool is_power_cut : {false, true}) {
    if (is_power_cut) network.vanish(kSmaller);
    kill(*client);
    run_for(1ms);
    if (!is_power_cut) server.send(gateway, "kept");
    const std::size_t before = server.read().size();
    client = &start(kSmaller);
    client->send(server.address, "again");
    EXPECT_TRUE(run_until([&] { return server.read().size() > before; }, 100ms)) << is_power_cut;
    run_for(1s);
    EXPECT_EQ(client->read(), is_power_cut ? Texts{} : Texts{"kept"});
  }
}

TEST_F(TcpGateway, ANodeThatWasDisplacedRepeatsNothing) {
  first.send(server.address, "hello");
  run_for(1s);
  first.send(server.address, "unacknowledged");
  first.step();
  first.is_stopped = true;
  run_for(1ms);
  network.vanish(kSmaller);
  Process& second = start(kLarger);
  second.send(server.address, "second");
  ASSERT_TRUE(run_until([&] { return server.read().size() == 3; }));
  kill(second);
  first.is_stopped = false;
  first.send(server.address, "back");
  run_for(10s);
  EXPECT_EQ(server.read(), (Texts{"hello", "unacknowledged", "second", "back"}));
}

TEST_F(TcpGateway, ANodeThatOnlyListensIsBackSoonAfterAPartition) {
  first.send(server.address, "subscribe");
  for (std::size_t round = 1; round <= 5; ++round) {
    run_for(2s);
    part(kSmaller, true);
    run_for(130s + round * 1700ms);
    server.send(gateway, "news");
    part(kSmaller, false);
    ASSERT_TRUE(run_until([&] { return first.read().size() == round; }, 2s)) << round;
  }
}

}  // namespace
}  // namespace librds::tcp
