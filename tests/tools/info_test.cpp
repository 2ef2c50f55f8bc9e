#include "apps/common/info.hpp"
#include "apps/rds-info/counter_meanings.hpp"
#include "apps/rds-info/prometheus.hpp"
#include "apps/rds-info/sections.hpp"
#include "tests/tools/tool_testing.hpp"

#include <cstring>
#include <sstream>

namespace librds::tools::info {
namespace {

in6_addr address(const char* text) { return Endpoint::resolve(text).ipv6(); }

Snapshot example() {
  Snapshot snapshot;
  rds6_info_rdma_connection rdma{
      address("192.0.2.1"), address("192.0.2.2"), {}, {}, 256, 1024, 8, 4096, 257, 37, 5, 3};
  std::memcpy(rdma.src_gid, &rdma.src_addr, sizeof rdma.src_gid);
  std::memcpy(rdma.dst_gid, &rdma.dst_addr, sizeof rdma.dst_gid);
  snapshot.rdma = {rdma};
  snapshot.tcp = {
      {address("192.0.2.1"), htons(40000), address("192.0.2.3"), htons(16385), 48, 0, 1, 2, 3}};
  snapshot.counters = {{"conn_reset", 7}};
  snapshot.sockets = {{106496, address("192.0.2.1"), {}, htons(4001), 0, 106496, 1234}};
  snapshot.connections = {{.local = address("192.0.2.1"),
                           .remote = address("192.0.2.2"),
                           .next_tx = 682,
                           .next_rx = 683,
                           .reconnects = 2,
                           .unacked_messages = 4,
                           .unacked_bytes = 400,
                           .version = 0x0301,
                           .transport = RDS_TRANS_IB,
                           .tos = 37,
                           .service_level = 5,
                           .state = RDS_LINK_CONNECTING,
                           .peer_kind = RDS_LINK_PEER_PLAIN,
                           .last_error = "nothing listens"}};
  snapshot.send_queue = {
      {9, 100, address("192.0.2.1"), address("192.0.2.2"), htons(4001), htons(4002), 0, 37}};
  snapshot.nodes = {{address("192.0.2.1"), 0, 99, 1, 2, "a\"b", "rdma,tcp", "epoll", "forbidden"}};
  snapshot.paths = {{{address("192.0.2.1"), address("192.0.2.2"), "tcp", 37, 1},
                     {.attempt_time = 86'400,
                      .connect_time = 86'401,
                      .connect_attempts = 3,
                      .flags = RDS_INFO_CONNECTION_FLAG_CONNECTED}}};
  snapshot.ports = {{address("192.0.2.1"), 1, 10, 2, 20, 3, 0, 4001, 1, 0}};
  return snapshot;
}

// A peer chooses its own identity, and may try to break out of a label or a line with it.
Snapshot example_with_tls() {
  Snapshot snapshot = example();
  snapshot.connections = {{.local = address("192.0.2.1"),
                           .remote = address("192.0.2.2"),
                           .transport = RDS_TRANS_TCP,
                           .state = RDS_LINK_UP,
                           .cipher = "TLS_AES_128_GCM_SHA256",
                           .peer_identity = "CN=a\"} 1\n\\\033[2J\xff{}"}};
  snapshot.nodes[0].certificate_expiry = 1'893'456'000;
  return snapshot;
}

std::size_t longest_line(const std::string& text) {
  std::size_t longest = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) longest = std::max(longest, line.size());
  return longest;
}

Options parsed(const Words& words) { return parse_options(words).value_or(Options()); }
std::string shown(const Words& words) { return as_text(example(), parsed(words)); }

TEST(InfoSections, HaveTheColumnsOfRdsTools) {
  EXPECT_EQ(shown({"-I", "-v"}),
            "\nRDS IB Connections:\n"
            "      LocalAddr      RemoteAddr  Tos  SL                         LocalDev"
            "                        RemoteDev\n"
            "      192.0.2.1       192.0.2.2   37   5                 ::ffff:192.0.2.1"
            "                 ::ffff:192.0.2.2"
            "  send_wr=256, recv_wr=1024, send_sge=8, rdma_mr_max=4096, rdma_mr_size=257, "
            "cache_allocs=3\n");
  EXPECT_EQ(shown({"-T"}),
            "\nTCP Connections:\n"
            "      LocalAddr LPort      RemoteAddr RPort  HdrRemain DataRemain    SentNxt"
            "  ExpectUna    SeenUna\n"
            "      192.0.2.1 40000       192.0.2.3 16385         48          0          1"
            "          2          3\n");
  EXPECT_EQ(shown({"-kc"}),
            "\nCounters:\n"
            "              CounterName            Value\n"
            "               conn_reset                7\n"
            "\nRDS Sockets:\n"
            "      BoundAddr BPort        ConnAddr CPort     SndBuf     RcvBuf    Inode\n"
            "      192.0.2.1  4001         0.0.0.0     0     106496     106496     1234\n");
  EXPECT_EQ(shown({"-s"}),
            "\nSend Message Queue:\n"
            "      LocalAddr LPort      RemoteAddr RPort  Tos              Seq      Bytes\n"
            "      192.0.2.1  4001       192.0.2.2  4002   37                9        100\n");
}

TEST(InfoSections, AddToConnectionsAfterThoseColumns) {
  EXPECT_EQ(shown({"-n"}),
            "\nRDS Connections:\n"
            "      LocalAddr      RemoteAddr  Tos           NextTX           NextRX Flgs"
            " Transport   Peer Version SL Reconnects Unacked LastError\n"
            "      192.0.2.1       192.0.2.2   37              682              683 -c--"
            "      rdma kernel     3.1  5          2       4 nothing listens\n");
}

TEST(InfoSections, ShowPathsAndPorts) {
  EXPECT_EQ(shown({"-p"}),
            "\nRDS Paths:\n"
            "      LocalAddr      RemoteAddr  Tos   Trans P           Connected@"
            "             Attempt@ Reset@ Attempts  RDS\n"
            "      192.0.2.1       192.0.2.2   37     tcp 0 1970-01-02T00:00:01Z"
            " 1970-01-02T00:00:00Z      -        3 --C-\n");
  EXPECT_EQ(
      shown({"-P"}),
      "\nlibrds Ports:\n"
      "        Address  Port Bound Congested Unread UnreadBytes Unacked UnackedBytes Dropped\n"
      "      192.0.2.1  4001   yes        no      1          10       2           20       3\n");
}

TEST(InfoSections, MarkAnErrorThatIsOver) {
  Snapshot snapshot = example();
  snapshot.connections[0].state = RDS_LINK_UP;
  EXPECT_CONTAINS(as_text(snapshot, parsed({"-n"})), " 4 (recovered) nothing listens\n");
  EXPECT_CONTAINS(as_json(snapshot, parsed({"-n"})),
                  R"("last_error":"nothing listens","error":"")");
  snapshot.connections[0].last_error[0] = '\0';
  EXPECT_CONTAINS(as_text(snapshot, parsed({"-n"})), " 4 -\n");
}

TEST(InfoBrief, PutsTheErrorBelowItsRow) {
  EXPECT_EQ(shown({"-n", "-b"}),
            "\nRDS Connections:\n"
            "LocalAddr RemoteAddr Tos Flgs Transport   Peer Reconnects Unacked\n"
            "192.0.2.1  192.0.2.2  37 -c--      rdma kernel          2       4\n"
            "    LastError: nothing listens\n");
  EXPECT_CONTAINS(failure_of([] { parsed({"-b", "--json"}); }), "--brief is for the tables");
}

TEST(InfoBrief, FitsTheLongestValuesAndLosesNone) {
  Snapshot snapshot = example_with_tls();
  rds_info_link& link = snapshot.connections[0];
  link.local = link.remote = address("2001:1db8:1111:2222:3333:4444:5555:6666");
  link.reconnects = link.unacked_messages = UINT64_MAX;
  std::ranges::fill(link.peer_identity, '#');
  for (std::size_t i = 0; i < sizeof link.last_error; ++i) link.last_error[i] = "@@@ "[i % 4];
  const std::string text = as_text(snapshot, parsed({"-b", "-v", "-a"}));
  EXPECT_LE(longest_line(text), 120U) << text;
  EXPECT_CONTAINS(text, "\n    Unacked: 18446744073709551615\n");
  const std::string connections = as_text(snapshot, parsed({"-b", "-n"}));
  EXPECT_EQ(std::ranges::count(connections, '#'), 128);
  EXPECT_EQ(std::ranges::count(connections, '@'), 192);
}

TEST(InfoTls, APeersIdentityStaysText) {
  const Snapshot snapshot = example_with_tls();
  EXPECT_CONTAINS(as_text(snapshot, parsed({"-n"})),
                  " -\n    Cipher: TLS_AES_128_GCM_SHA256\n"
                  "    PeerIdentity: CN=a\"} 1?\\?[2J?{}\n");
  EXPECT_CONTAINS(as_json(snapshot, parsed({"-n"})),
                  R"("cipher":"TLS_AES_128_GCM_SHA256","peer_identity":"CN=a\"} 1?\\?[2J?{}"})");
  EXPECT_CONTAINS(as_prometheus(snapshot, Selection::all()),
                  R"(,cipher="TLS_AES_128_GCM_SHA256",peer_identity="CN=a\"} 1?\\?[2J?{}"} 1)");
}

TEST(InfoTls, TheCertificatesExpiryIsShownOnlyIfThereIsOne) {
  EXPECT_CONTAINS(as_text(example_with_tls(), parsed({"-H"})),
                  "\n    CertificateExpiry: 2030-01-01T00:00:00Z\n");
  EXPECT_CONTAINS(
      as_prometheus(example_with_tls(), Selection::all()),
      "\nrds_host_certificate_expiry_timestamp_seconds{address=\"192.0.2.1\"} 1893456000\n");
  const std::string plain = as_prometheus(example(), Selection::all());
  EXPECT_EQ(plain.find("certificate"), std::string::npos);
  EXPECT_EQ(plain.find("cipher"), std::string::npos);
}

TEST(InfoSections, ComeInOneOrderAndAllByDefault) {
  const std::string text = shown({});
  std::size_t place = 0;
  for (const char* title :
       {"RDS IB Connections:", "TCP Connections:", "Counters:", "RDS Sockets:", "RDS Connections:",
        "RDS Paths:", "Receive Message Queue:", "Send Message Queue:", "Retransmit Message Queue:",
        "librds Hosts:", "epoll forbidden", "librds Ports:"}) {
    place = text.find(title, place);
    ASSERT_NE(place, std::string::npos) << title;
  }
  EXPECT_EQ(shown({"-t", "-I"}), shown({"-I"}) + shown({"-t"}));
}

TEST(InfoSections, WidenForAnIpv6Address) {
  Snapshot snapshot = example();
  snapshot.nodes[0].address = address("2001:db8:1:2:3:4:5:6");
  const std::string text = as_text(snapshot, parsed({"-H"}));
  EXPECT_CONTAINS(text, "\n             Address     Pid");
  EXPECT_CONTAINS(text, "\n2001:db8:1:2:3:4:5:6      99");
}

TEST(InfoJson, HasTheSelectedSections) {
  EXPECT_EQ(as_json(example(), parsed({"-n", "-c", "-r"})),
            R"({"connections":[{"local":"192.0.2.1","remote":"192.0.2.2","tos":37,"next_tx":682,)"
            R"("next_rx":683,"flags":"-c--","state":"connecting","transport":"rdma","path":0,)"
            R"("peer":"kernel","version":"3.1","service_level":5,"reconnects":2,)"
            R"("unacked_messages":4,"unacked_bytes":400,"last_error":"nothing listens",)"
            R"("error":"nothing listens","cipher":"","peer_identity":""}],)"
            R"("receive_queue":[],"counters":{"conn_reset":7}})"
            "\n");
}

TEST(InfoSections, NameAFurtherPath) {
  Snapshot snapshot = example();
  snapshot.connections[0].path = 3;
  EXPECT_CONTAINS(as_text(snapshot, parsed({"-n"})), " rdma/3 ");
  EXPECT_CONTAINS(as_prometheus(snapshot, Selection::all()), R"(tos="37",path="3"} 0)");
}

TEST(InfoPrometheus, TypesAndLabelsEachMetric) {
  const std::string text = as_prometheus(example(), Selection::all());
  EXPECT_CONTAINS(text, "# TYPE rds_conn_reset_total counter\nrds_conn_reset_total 7\n");
  EXPECT_CONTAINS(text,
                  "# TYPE rds_connection_up gauge\nrds_connection_up{local=\"192.0.2.1\","
                  "remote=\"192.0.2.2\",transport=\"rdma\",tos=\"37\"} 0\n");
  EXPECT_CONTAINS(text, R"(program="a\"b")");
  EXPECT_CONTAINS(text, "rds_queue_bytes{queue=\"send\"} 100\n");
}

TEST(InfoPrometheus, HasMetricsForEachPort) {
  const std::string text = as_prometheus(example(), Selection::all());
  for (const auto& [name, value] : {std::pair{"bound", "1"},
                                    {"congested", "0"},
                                    {"unread_messages", "1"},
                                    {"unread_bytes", "10"},
                                    {"unacked_messages", "2"},
                                    {"unacked_bytes", "20"},
                                    {"dropped_messages_total", "3"}}) {
    EXPECT_CONTAINS(text, std::string("\nrds_port_") + name +
                              R"({address="192.0.2.1",port="4001"} )" + value + "\n");
  }
}

using InfoCounters = OnLoop;

TEST_F(InfoCounters, AllHaveAMeaning) {
  const auto counters = read_info<rds_info_counter>(RdsSocket(), RDS_INFO_COUNTERS);
  ASSERT_FALSE(counters.empty());
  for (const rds_info_counter& counter : counters) {
    EXPECT_TRUE(counter_meaning(printable(counter.name)).ends_with('.'))
        << "add a sentence for " << printable(counter.name) << " to counter_meanings.cpp";
  }
  const std::string meaning(counter_meaning("conn_reset"));
  EXPECT_CONTAINS(as_prometheus(example(), Selection::all()),
                  "# HELP rds_conn_reset_total " + meaning + "\n");
  EXPECT_CONTAINS(shown({"-c", "-v"}), " 7  meaning=" + meaning + "\n");
}

TEST(InfoOptions, WatchTakesAnOptionalTime) {
  using namespace std::chrono_literals;
  EXPECT_EQ(parsed({}).watch, 0s);
  EXPECT_EQ(parsed({"--watch"}).watch, 1s);
  EXPECT_EQ(parsed({"--watch", "-n"}).watch, 1s);
  EXPECT_EQ(parsed({"--watch", "50ms", "-n"}).watch, 50ms);
  EXPECT_CONTAINS(failure_of([] { parsed({"--watch", "0"}); }), "--watch '0' is not valid");
  EXPECT_CONTAINS(failure_of([] { parsed({"--json", "--prometheus"}); }), "exclude each other");
}

}  // namespace
}  // namespace librds::tools::info
