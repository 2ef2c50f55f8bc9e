#include "apps/rds-info/prometheus.hpp"
#include "apps/rds-info/sections.hpp"
#include "tests/tools/tool_testing.hpp"

#include <cstring>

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
  return snapshot;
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

TEST(InfoSections, ComeInOneOrderAndAllByDefault) {
  const std::string text = shown({});
  std::size_t place = 0;
  for (const char* title : {"RDS IB Connections:", "TCP Connections:", "Counters:", "RDS Sockets:",
                            "RDS Connections:", "Receive Message Queue:", "Send Message Queue:",
                            "Retransmit Message Queue:", "librds Hosts:", "epoll forbidden"}) {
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
            R"("next_rx":683,"flags":"-c--","state":"connecting","transport":"rdma",)"
            R"("peer":"kernel","version":"3.1","service_level":5,"reconnects":2,)"
            R"("unacked_messages":4,"unacked_bytes":400,"last_error":"nothing listens"}],)"
            R"("receive_queue":[],"counters":{"conn_reset":7}})"
            "\n");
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
