// Secure links between members: their words for each mistake, new keys, and the move from plain.
#include "tests/tls/secure_cluster.hpp"

namespace librds::tcp {
namespace {

class TlsLinks : public testing::TestWithParam<TlsMode>, public SecureCluster {};
class TlsMembers : public testing::Test, public SecureCluster {};

INSTANTIATE_TEST_SUITE_P(Modes, TlsLinks,
                         testing::Values(TlsMode::kSharedKey, TlsMode::kCertificates),
                         name_of_mode);

TEST_P(TlsLinks, CarryEverySizeAndShowTheCipherAndThePeer) {
  start_both(GetParam());
  send_down();
  ASSERT_TRUE(delivers(100ms));
  for (const std::size_t size : {0, 1, 2049, 16'336, 16'337, 16'384, 131'072, 1 << 20, 5}) {
    send_up(size);
    send_down(size);
  }
  ASSERT_TRUE(delivers());
  EXPECT_EQ(link_of_small().cipher, "TLS_AES_128_GCM_SHA256");
  EXPECT_EQ(link_of_large().cipher, "TLS_AES_128_GCM_SHA256");
  if (GetParam() == TlsMode::kSharedKey) {
    // The start of what `xxd -r -p | sha256sum` prints for the key.
    EXPECT_EQ(link_of_small().peer_identity, "key e0e77a507412b120");
    EXPECT_EQ(small->transport->certificate_expiry(), 0);
  } else {
    EXPECT_EQ(link_of_small().peer_identity, "CN=large");
    EXPECT_EQ(link_of_large().peer_identity, "CN=small");
    EXPECT_NEAR(small->transport->certificate_expiry() - std::time(nullptr), 50 * 86'400, 3600);
  }
  EXPECT_EQ(small->connection(kLarger).reconnects(), 0U);
  EXPECT_EQ(small->log + large->log, "");
}

TEST_P(TlsLinks, OutlastACutAtAnyPointOfTheHandshake) {
  start_both(GetParam());
  for (const auto& [from, to] : {std::pair(kSmaller, kLarger), {kLarger, kSmaller}}) {
    for (std::size_t offset = 0; offset < 1200; offset += 61) {
      network.reset(kSmaller, kLarger);
      network.cut_after(from, to, offset);
      ASSERT_TRUE(exchanges()) << "at offset " << offset;
      ASSERT_FALSE(network.has_pending_cut());
    }
  }
}

// ---- Mistakes ----

struct Mistake {
  const char* name;
  // Each prepares the settings of a node with that address.
  void (*caller)(SecureCluster&, const Address&);
  void (*called)(SecureCluster&, const Address&);
  const char* caller_says;
  const char* called_says;
};

void PrintTo(const Mistake& mistake, std::ostream* out) { *out << mistake.name; }

void right_key(SecureCluster& cluster, const Address&) {
  cluster.use_keys("right", KeyFolder::key('a'));
}
void wrong_key(SecureCluster& cluster, const Address&) {
  cluster.use_keys("wrong", KeyFolder::key('b'));
}
void right_certificate(SecureCluster& cluster, const Address& address) {
  cluster.use_certificate(address.to_string(), address);
}
void expired_certificate(SecureCluster& cluster, const Address& address) {
  cluster.use_certificate("expired", address, 1);
}
void misnamed_certificate(SecureCluster& cluster, const Address&) {
  cluster.use_certificate("misnamed", kThird);
}
void foreign_certificate(SecureCluster& cluster, const Address& address) {
  cluster.use_certificate("foreign", address, 50, "other-ca");
}
void no_tls(SecureCluster& cluster, const Address&) { cluster.use_nothing(); }

const std::array<Mistake, 10> kMistakes{{
    {"WrongKey", wrong_key, right_key, "wrong key: the peer does not accept",
     "wrong key: the peer's is on no line"},
    {"OurCertificateExpired", expired_certificate, right_certificate, "our certificate has expired",
     "the peer's certificate has expired"},
    {"ItsCertificateExpired", right_certificate, expired_certificate,
     "the peer's certificate has expired", "our certificate has expired"},
    {"OurCertificateMisnamed", misnamed_certificate, right_certificate, "does not name our address",
     "does not name its address"},
    {"ItsCertificateMisnamed", right_certificate, misnamed_certificate, "does not name its address",
     "does not name our address"},
    {"ForeignAuthority", foreign_certificate, right_certificate, "does not trust our certificate",
     "not trusted by RDS_TLS_CA_FILE"},
    {"KeyCallsCertificate", right_key, right_certificate, "the peer uses certificates",
     "it uses a shared key"},
    {"CertificateCallsKey", right_certificate, right_key, "it may use a shared key",
     "offered no shared key"},
    {"TlsCallsPlain", right_key, no_tls, "speaks plain RDS", "the peer speaks TLS"},
    {"PlainCallsTls", no_tls, right_key, "takes only TLS", "speaks plain RDS"},
}};

class TlsMistakes : public testing::TestWithParam<Mistake> {};

INSTANTIATE_TEST_SUITE_P(Each, TlsMistakes, testing::ValuesIn(kMistakes),
                         [](const auto& info) { return info.param.name; });

TEST_P(TlsMistakes, GetTheirOwnWordsAtBothEndsAndDeliverNothing) {
  for (const auto& [from, to] : {std::pair(kSmaller, kLarger), {kLarger, kSmaller}}) {
    SecureCluster cluster;
    cluster.run_for(48h);
    GetParam().caller(cluster, from);
    Process& caller = cluster.start(from);
    GetParam().called(cluster, to);
    Process& called = cluster.start(to);
    // The fake network accepts a stream half a round trip sooner than TCP does. A plain node would
    // then end a knock before its hello is sent, and the caller's reset would discard that.
    called.is_stopped = true;
    caller.send(to, "hello");
    cluster.run_for(1ms);
    called.is_stopped = false;
    cluster.run_for(6s);
    EXPECT_HAS(caller.connection(to).last_error(), GetParam().caller_says);
    EXPECT_HAS(caller.log, GetParam().caller_says);
    EXPECT_HAS(called.log, GetParam().called_says);
    EXPECT_EQ(called.read(), Texts());
    if (!called.context.settings().uses_tls()) continue;
    EXPECT_TRUE(called.context.find_node(to)->connections().empty());
    EXPECT_LE(std::ranges::count(called.log, '\n'), 2) << called.log;
  }
}

TEST_F(TlsMembers, ThroughNatCertificatesWorkAndASharedKeySaysWhyNot) {
  const Address behind = *Address::parse("9.0.0.1");
  network.put_behind_nat(behind, kSmaller);
  use_keys("key", KeyFolder::key('a'));
  large = &start(kLarger);
  small = &start(behind);
  small->send(kLarger, "with a key");
  run_for(1s);
  EXPECT_HAS(small->log, "through NAT or a proxy, TLS needs certificates");
  EXPECT_HAS(large->log, "through NAT or a proxy, TLS needs certificates");
  EXPECT_EQ(large->read(), Texts());

  kill(*small);
  kill(*large);
  use_certificate("large", kLarger);
  large = &start(kLarger);
  use_certificate("gateway", kSmaller);
  small = &start(behind);
  send_up();
  EXPECT_TRUE(delivers());
}

// ---- New keys ----

TEST_F(TlsMembers, ACertificateHasToNameAllOfAnIpv6Address) {
  const Address called = *Address::parse("fd00::9");
  use_certificate("called", called);
  Process& node = start(called);
  use_certificate("caller", *Address::parse("fd00::1"));
  // The second differs from the named address only where an IPv4 address has no bytes.
  for (const char* address : {"fd00::1", "fc00::1"}) {
    start(*Address::parse(address)).send(called, address);
  }
  run_for(3s);
  EXPECT_EQ(node.read(), Texts{"fd00::1"});
  EXPECT_HAS(node.log, "refused fc00::1");
}

TEST_F(TlsMembers, ASharedKeyIsReplacedInThreeStepsAndNoHandshakeFails) {
  start_both(TlsMode::kSharedKey);
  ASSERT_TRUE(exchanges());
  const std::string old_identity = link_of_small().peer_identity;
  const std::string old_key = KeyFolder::key('a');
  const std::string new_key = KeyFolder::key('b');
  for (const std::string& lines : {old_key + new_key, new_key + old_key, new_key}) {
    for (const char* name : {"small", "large"}) {
      files.write(name, lines);
      for (int i = 0; i < 30; ++i, run_for(50ms)) ASSERT_TRUE(exchanges());
      // A link stays for as long as its key is on any line.
      EXPECT_EQ(small->connection(kLarger).reconnects(), lines == new_key ? 1U : 0U);
    }
  }
  EXPECT_NE(link_of_small().peer_identity, old_identity);
  EXPECT_EQ(small->log + large->log, "");
}

TEST_F(TlsMembers, EveryLineIsAcceptedAndAWithdrawnKeyEndsItsLink) {
  use_keys("small", KeyFolder::key('c'));
  small = &start(kSmaller);
  use_keys("large", KeyFolder::key('a') + KeyFolder::key('b') + KeyFolder::key('c'));
  large = &start(kLarger);
  send_up();
  ASSERT_TRUE(delivers());

  files.write("large", KeyFolder::key('a'));
  run_for(2s);
  send_up();
  EXPECT_FALSE(delivers(3s));
  files.write("small", KeyFolder::key('a'));
  EXPECT_TRUE(delivers());
}

TEST_F(TlsMembers, ABadOrMissingFileLeavesTheOldKeyInForceAndWarnsOnce) {
  start_both(TlsMode::kSharedKey);
  files.write("small", "abc\n");
  std::filesystem::remove(files.path("large"));
  run_for(10s);
  EXPECT_TRUE(exchanges());
  EXPECT_HAS(small->log, "too short");
  EXPECT_HAS(large->log, "No such file");
  EXPECT_EQ(std::ranges::count(small->log + large->log, '\n'), 2);
}

TEST_F(TlsMembers, ANewCertificateTakesEffectOnceItsKeyIsThereToo) {
  start_both(TlsMode::kCertificates);
  ASSERT_TRUE(exchanges());
  const std::int64_t old_expiry = small->transport->certificate_expiry();
  files.make_certificate("renewed", kSmaller.to_string(), "ca", 60);
  files.write("small.pem", files.read("renewed.pem"));
  run_for(2s);
  EXPECT_HAS(small->log, "is not the key of");
  EXPECT_EQ(link_of_large().peer_identity, "CN=small");

  files.write("small.key", files.read("renewed.key"));
  for (int i = 0; i < 40; ++i, run_for(50ms)) ASSERT_TRUE(exchanges());
  EXPECT_EQ(link_of_large().peer_identity, "CN=renewed");
  EXPECT_GT(small->transport->certificate_expiry(), old_expiry);
  EXPECT_EQ(small->connection(kLarger).reconnects(), 1U);
}

TEST_F(TlsMembers, AValidCertificateStaysUntilItsReplacementIsValid) {
  start_both(TlsMode::kCertificates);
  std::ofstream(files.path("index")).close();
  files.write("ca.cnf",
              "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\nnew_certs_dir=.\n"
              "default_md=sha256\npolicy=any\ncopy_extensions=copy\n[any]\nCN=supplied\n");
  const auto replace = [&](const std::string& name, std::time_t from, std::time_t until) {
    const auto date = [](std::time_t offset) {
      const std::time_t time = std::time(nullptr) + offset;
      std::tm parts{};
      std::array<char, 16> text{};
      std::strftime(text.data(), text.size(), "%Y%m%d%H%M%SZ", ::gmtime_r(&time, &parts));
      return std::string(text.data());
    };
    files.run_openssl("req -new -key small.key -addext subjectAltName=IP:10.0.0.1 -out request " +
                      ("-subj /CN=" + name));
    files.run_openssl(
        "ca -batch -config ca.cnf -rand_serial -cert ca.pem -keyfile ca.key -in request "
        "-out small.pem -startdate " +
        date(from) + " -enddate " + date(until));
    run_for(2s);
    EXPECT_TRUE(exchanges());
    EXPECT_EQ(link_of_large().peer_identity, "CN=small");
  };
  replace("late", -7200, -3600);
  EXPECT_HAS(small->log, "small.pem' has expired");
  replace("early", 3600, 86'400);
  EXPECT_HAS(small->log, "small.pem' is not valid yet");

  small->is_stopped = large->is_stopped = true;
  run_for(2h);
  small->is_stopped = large->is_stopped = false;
  run_for(2s);
  EXPECT_TRUE(exchanges());
  EXPECT_EQ(link_of_large().peer_identity, "CN=early");
}

TEST_F(TlsMembers, AKeyOnACurveThatTlsLacksIsNamed) {
  start_both(TlsMode::kCertificates);
  files.run_openssl(
      "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:secp256k1 -noenc -subj /CN=small "
      "-CA ca.pem -CAkey ca.key -keyout small.key -out small.pem");
  run_for(2s);
  EXPECT_FALSE(exchanges());
  EXPECT_HAS(small->log, "takes no signature that the key in RDS_TLS_KEY_FILE can make");
}

TEST_F(TlsMembers, ALinkEndsWithThePeersCertificateAndItsMessagesWaitForTheNext) {
  use_certificate("small", kSmaller, 1);
  run_for(23h);
  small = &start(kSmaller);
  use_certificate("large", kLarger);
  large = &start(kLarger);
  ASSERT_TRUE(exchanges());
  small->is_stopped = large->is_stopped = true;
  run_for(2h);
  small->is_stopped = large->is_stopped = false;
  run_for(2s);
  EXPECT_FALSE(exchanges());
  EXPECT_HAS(large->log, "the peer's certificate has expired");
  files.make_certificate("small", kSmaller.to_string());
  EXPECT_TRUE(delivers());
}

// ---- From plain to TLS ----

// Any two hosts are at most one step apart, on the way there and on the way back.
TEST(TlsMigration, NeighbouringStepsTalkWhoeverMovesAndWhoeverSendsFirst) {
  enum Step { kPlain, kExempting, kStrict };
  for (const bool smaller_moves_first : {true, false}) {
    for (const bool smaller_sends_first : {true, false}) {
      SecureCluster cluster;
      cluster.use_nothing();
      cluster.small = &cluster.start(kSmaller);
      cluster.large = &cluster.start(kLarger);
      std::array steps{kPlain, kPlain};
      for (const Step step : {kExempting, kStrict, kExempting, kPlain}) {
        for (const bool is_smaller : {smaller_moves_first, !smaller_moves_first}) {
          SCOPED_TRACE(concat("step ", +step, " of the ", is_smaller ? "smaller" : "larger",
                              smaller_sends_first ? ", smaller sends" : ", larger sends"));
          steps[is_smaller] = step;
          step == kPlain ? cluster.use_nothing() : cluster.use_keys("key", KeyFolder::key('a'));
          if (step == kExempting)
            cluster.settings.tls_exempt = {*AddressRange::parse("10.0.0.0/8")};
          Process*& moved = is_smaller ? cluster.small : cluster.large;
          cluster.kill(*moved);
          cluster.run_for(10ms);
          (is_smaller ? cluster.to_small : cluster.to_large).clear();
          moved = &cluster.start(is_smaller ? kSmaller : kLarger);

          smaller_sends_first ? cluster.send_up() : cluster.send_down();
          ASSERT_TRUE(cluster.delivers(3s)) << cluster.small->log << cluster.large->log;
          ASSERT_TRUE(cluster.exchanges());
          cluster.run_for(1s);
          if (steps[0] == kStrict || steps[1] == kStrict) {
            EXPECT_NE(cluster.link_of_small().cipher, "");
          }
        }
      }
    }
  }
}

TEST_F(TlsMembers, AnExemptKernelStaysPlainBesideASecurePeer) {
  use_keys("key", KeyFolder::key('a'));
  settings.tls_exempt = {*AddressRange::parse("10.0.0.1")};
  Process& node = start(kLarger);
  Process& secure = start(kThird);
  RawStream kernel = connect(kSmaller, kLarger);
  kernel.write(map_frame() + data_frame(1, "plain"));
  ASSERT_TRUE(run_until([&] { return node.read() == Texts{"plain"}; }));
  secure.send(kLarger, "secure");
  node.send(kSmaller, "answer");
  run_for(1s);
  EXPECT_EQ(node.read(), (Texts{"plain", "secure"}));
  EXPECT_EQ(kernel.messages(), Texts{"answer"});
  EXPECT_EQ(node.connection(kSmaller).link().info().cipher, "");
  EXPECT_NE(node.connection(kThird).link().info().cipher, "");
}

TEST_F(TlsMembers, AFurtherPathToAnExemptPeerIsAsSecureAsTheFirstThatMadeRoomForIt) {
  use_keys("key", KeyFolder::key('a'));
  large = &start(kLarger);
  settings.tls_exempt = {*AddressRange::parse("10.0.0.0/24")};
  small = &start(kSmaller);
  send_down();
  ASSERT_TRUE(delivers());
  run_for(1s);
  small->host->max_sockets = small->host->open_sockets();
  ASSERT_TRUE(small->socket->configure({.owns_path = 1}).ok());
  const std::uint64_t refusals = large->counters().tcp_bad_stream;
  send_up();
  ASSERT_TRUE(delivers(1s));
  const Connection& path = *small->socket->flows().at(kLarger).connection;
  EXPECT_EQ(path.key().path, 1);
  EXPECT_NE(path.link().info().cipher, "");
  EXPECT_EQ(large->counters().tcp_bad_stream, refusals);
}

TEST_F(TlsMembers, TwoThatExemptEachOtherStayPlain) {
  use_keys("key", KeyFolder::key('a'));
  settings.tls_exempt = {*AddressRange::parse("10.0.0.0/24")};
  small = &start(kSmaller);
  large = &start(kLarger);
  send_down();
  ASSERT_TRUE(delivers(10ms));
  EXPECT_EQ(link_of_small().cipher, "");
}

}  // namespace
}  // namespace librds::tcp
