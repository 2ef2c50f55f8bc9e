#include <filesystem>
#include <fstream>

#include "apps/rds-info/check_report.hpp"
#include "apps/rds-info/devices.hpp"
#include "apps/rds-info/options.hpp"
#include "tests/tools/tool_testing.hpp"

namespace librds::tools::info {
namespace {

using Names = std::vector<std::string>;

Machine ready_machine() {
  const DevicePort port{1, "ACTIVE", "Ethernet", "100 Gb/sec", {"eth0"}, {"192.0.2.1"}};
  return {.tcp_port = 16385,
          .is_built_with_rdma = true,
          .devices = {{.name = "mlx5_0",
                       .ports = {port},
                       .file = "/dev/infiniband/uverbs0",
                       .has_provider = true}},
          .lockable_bytes = 8 << 20,
          .descriptor_limit = 1024};
}

// Such as "warning locked_memory; rdma tcp": what is amiss, and the transports that will work.
std::string outcome_of(const Machine& machine) {
  const Readiness readiness = judge(machine);
  std::string text;
  for (const Finding& finding : readiness.findings) {
    if (finding.verdict < Verdict::kWarning) continue;
    EXPECT_NE(finding.remedy, "") << finding.check;
    text += (finding.verdict == Verdict::kFailed ? "failed " : "warning ") + finding.check + "; ";
  }
  for (const std::string& transport : readiness.transports) text += transport + " ";
  return text.substr(0, text.size() - 1);
}

TEST(InfoCheck, FindsNothingAmissOnAReadyMachine) {
  EXPECT_EQ(outcome_of(ready_machine()), "rdma tcp");
}

TEST(InfoCheck, JudgesTheTlsFilesAndTheCertificatesAge) {
  using std::chrono::days;
  Machine machine = ready_machine();
  machine.tls = {.mode = Tls::Mode::kCertificates, .has_exempt_ranges = true};
  for (const auto& [left, outcome] : {std::pair{days(14), "rdma tcp"},
                                      {days(13), "warning tls; rdma tcp"},
                                      {days(-1), "failed tls;"}}) {
    machine.tls.certificate_time_left = left;
    EXPECT_EQ(outcome_of(machine), outcome);
  }
  machine.tls.mode = Tls::Mode::kSharedKey;
  EXPECT_EQ(outcome_of(machine), "rdma tcp");
  machine.tls.warnings = {"everyone can read it"};
  EXPECT_EQ(outcome_of(machine), "warning tls; rdma tcp");
  machine.tls.error = "the key is too short";
  EXPECT_EQ(outcome_of(machine), "failed tls;");
}

TEST(InfoCheck, TlsRulesOutRdmaUnlessSomeRangeIsExempt) {
  Machine machine = ready_machine();
  machine.tls.mode = Tls::Mode::kSharedKey;
  EXPECT_EQ(outcome_of(machine), "tcp");
  machine.allows_tcp = false;
  EXPECT_EQ(outcome_of(machine), "failed rdma;");
}

TEST(InfoCheck, AnUnusableDeviceFailsOnlyWhereRdmaIsRequired) {
  const std::pair<std::string, void (*)(Machine&)> faults[] = {
      {"rdma_build", [](Machine& m) { m.is_built_with_rdma = false; }},
      {"rdma_device", [](Machine& m) { m.devices[0].is_iwarp = true; }},
      {"rdma_access", [](Machine& m) { m.devices[0].file = ""; }},
      {"rdma_access", [](Machine& m) { m.devices[0].file_error = EACCES; }},
      {"rdma_access", [](Machine& m) { m.cm_file_error = ENOENT; }},
      {"rdma_provider", [](Machine& m) { m.devices[0].has_provider = false; }},
      {"rdma_port", [](Machine& m) { m.devices[0].ports[0].state = "INIT"; }},
      {"rdma_address", [](Machine& m) { m.devices[0].ports[0].interfaces.clear(); }},
      {"rdma_address", [](Machine& m) { m.devices[0].ports[0].addresses.clear(); }}};
  for (const auto& [check, spoil] : faults) {
    Machine machine = ready_machine();
    spoil(machine);
    EXPECT_EQ(outcome_of(machine), "warning " + check + "; tcp");
    machine.allows_tcp = false;
    EXPECT_EQ(outcome_of(machine), "failed " + check + ";");
  }
}

TEST(InfoCheck, AMachineWithoutACardIsReadyForTcp) {
  Machine machine = ready_machine();
  machine.devices.clear();
  machine.lockable_bytes = 0;
  EXPECT_EQ(outcome_of(machine), "tcp");
  machine.allows_tcp = false;
  EXPECT_EQ(outcome_of(machine), "failed rdma_device;");
  machine.allows_rdma = false;
  EXPECT_EQ(outcome_of(machine), "loop");
}

TEST(InfoCheck, OneWorkingPortIsEnough) {
  Machine machine = ready_machine();
  machine.allows_tcp = false;
  machine.devices[0].ports.push_back({.number = 2, .state = "DOWN"});
  machine.devices.push_back({.name = "siw0", .is_iwarp = true});
  EXPECT_EQ(outcome_of(machine), "warning rdma_port; warning rdma_device; rdma");
}

TEST(InfoCheck, WhatMakesABindFailIsAFailure) {
  Machine machine = ready_machine();
  machine.has_rds_rdma_module = true;
  machine.lockable_bytes = (64 << 10) - 1;
  machine.tcp_port_error = EADDRINUSE;
  machine.uring_refusal = "refused";
  machine.requires_uring = true;
  EXPECT_EQ(outcome_of(machine),
            "failed rdma_module; failed locked_memory; failed tcp_port; failed io_uring;");
  machine.has_rds_tcp_module = true;
  EXPECT_CONTAINS(check_as_text(judge(machine)), "remedy: modprobe -r rds_tcp");
}

TEST(InfoCheck, WhatOnlySlowsLibrdsIsAWarning) {
  Machine machine = ready_machine();
  machine.devices[0].ports[0].addresses = {"fe80::1%eth0"};
  machine.lockable_bytes = 64 << 10;
  machine.descriptor_limit = 1023;
  machine.uring_refusal = "refused";
  EXPECT_EQ(outcome_of(machine),
            "warning rdma_address; warning locked_memory; warning descriptors; warning io_uring; "
            "rdma tcp");
}

TEST(InfoCheck, KeepsASettingsValueAsText) {
  Machine machine = ready_machine();
  machine.settings = {{"RDS_LOG", "\"\033\n"}};
  machine.settings_error = "\033\nReady";
  EXPECT_CONTAINS(check_as_text(judge(machine)), "failed  settings       ??Ready\n");
  EXPECT_CONTAINS(check_as_json(judge(machine), machine), R"({"RDS_LOG":"\"\u001b\n"})");
}

TEST(InfoCheck, ExcludesTheOtherOutputs) {
  for (const char* other : {"-n", "--prometheus", "--watch"}) {
    EXPECT_CONTAINS(failure_of([&] { parse_options(Words{"--check", other}); }), "excludes");
  }
}

class InfoDevices : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& line) const {
    const std::filesystem::path file = root_ + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << line << '\n';
  }

  std::string root_ = testing::TempDir() + "rds-info-XXXXXX";
};

TEST_F(InfoDevices, FindsTheInterfacesOfInfinibandAndOfRoce) {
  const std::string card = "/sys/class/infiniband/mlx4_0";
  write(card + "/node_type", "1: CA");
  write(card + "/fw_ver", "2.42.5000");
  write(card + "/ports/1/state", "4: ACTIVE");
  write(card + "/ports/1/link_layer", "InfiniBand");
  write(card + "/device/net/ib0/dev_port", "0");
  write(card + "/device/net/eth2/dev_port", "1");
  write(card + "/ports/2/state", "1: DOWN");
  write(card + "/ports/2/link_layer", "Ethernet");
  write(card + "/ports/2/gid_attrs/ndevs/0", "eth2");
  write(card + "/ports/2/gid_attrs/ndevs/1", "eth2.100");
  write(card + "/ports/2/gid_attrs/ndevs/2", "");
  write("/sys/class/infiniband_verbs/uverbs3/ibdev", "mlx4_0");
  write("/dev/infiniband/uverbs3", "");
  write("/sys/class/infiniband/siw0/node_type", "4: RNIC");
  write("/sys/class/infiniband_verbs/uverbs4/ibdev", "siw0");

  const std::vector<Device> devices = read_devices(
      root_, {{"ib0", "192.0.2.1"}, {"eth2.100", "2001:db8::1"}, {"eth0", "192.0.2.9"}});
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[0].firmware, "2.42.5000");
  EXPECT_EQ(devices[0].file, "/dev/infiniband/uverbs3");
  EXPECT_EQ(devices[0].file_error, 0);
  EXPECT_FALSE(devices[0].is_iwarp);
  ASSERT_EQ(devices[0].ports.size(), 2U);
  EXPECT_EQ(devices[0].ports[0].state, "ACTIVE");
  EXPECT_EQ(devices[0].ports[0].interfaces, Names{"ib0"});
  EXPECT_EQ(devices[0].ports[0].addresses, Names{"192.0.2.1"});
  EXPECT_EQ(devices[0].ports[1].interfaces, (Names{"eth2", "eth2.100"}));
  EXPECT_EQ(devices[0].ports[1].addresses, Names{"2001:db8::1"});
  EXPECT_TRUE(devices[1].is_iwarp);
  EXPECT_EQ(devices[1].file_error, ENOENT);
}

}  // namespace
}  // namespace librds::tools::info
