#include "apps/rds-info/readiness.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "apps/rds-info/snapshot.hpp"

namespace librds::tools::info {
namespace {

using enum Verdict;
using Findings = std::vector<Finding>;

constexpr std::uint64_t kKib = 1024;
constexpr std::uint64_t kLeastLockable = 64 * kKib;
constexpr std::uint64_t kAmpleLockable = 8192 * kKib;
constexpr std::uint64_t kAmpleDescriptors = 1024;
constexpr std::chrono::days kTimeToRenew{14};
constexpr std::uint16_t kKernelTcpPort = 16385;

bool has_failure(const Findings& findings) {
  return std::ranges::count(findings, kFailed, &Finding::verdict) > 0;
}

void append(Findings& findings, const Findings& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

// Turns failures into warnings, for the cases that librds can get around.
Findings as_warnings(Findings findings) {
  for (Finding& finding : findings) finding.verdict = std::min(finding.verdict, kWarning);
  return findings;
}

Findings judge_settings(const Machine& machine) {
  if (!machine.settings_error.empty()) {
    return {{"settings", kFailed, machine.settings_error, "correct the variable, or unset it"}};
  }
  Findings findings;
  for (const std::string& warning : machine.settings_warnings) {
    findings.push_back({"settings", kWarning, warning, "correct the variable, or unset it"});
  }
  if (!findings.empty()) return findings;
  return {{"settings", kOk,
           machine.settings.empty() ? "all are at their defaults"
                                    : fmt::format("{} set, and valid", machine.settings.size())}};
}

Finding judge_certificate(const Tls& tls) {
  const std::string date = time_text(tls.certificate_expiry);
  const std::string remedy = "put a new certificate in RDS_TLS_CERT_FILE; no restart is needed";
  if (tls.certificate_time_left < std::chrono::seconds::zero()) {
    return {"tls", kFailed, "the certificate expired at " + date, remedy};
  }
  if (tls.certificate_time_left < kTimeToRenew) {
    return {"tls", kWarning, "the certificate expires soon, at " + date, remedy};
  }
  return {"tls", kOk, "the certificate and its key can be used until " + date};
}

Finding judge_tls_mode(const Tls& tls) {
  if (!tls.error.empty()) return {"tls", kFailed, tls.error, "correct the variable or its file"};
  switch (tls.mode) {
    case Tls::Mode::kSharedKey: return {"tls", kOk, "the shared key can be used"};
    case Tls::Mode::kCertificates: return judge_certificate(tls);
    case Tls::Mode::kDemandedOfHost:
      return {"tls", kSkipped, "with RDS_HOST=never only the address's host reads the keys",
              "run this check with that process's user and settings"};
    case Tls::Mode::kOff: break;
  }
  return {"tls", kSkipped, "it is not set, so links are neither authenticated nor encrypted"};
}

Findings judge_tls(const Machine& machine) {
  if (!machine.settings_error.empty()) return {};
  Findings findings{judge_tls_mode(machine.tls)};
  // The library's warnings would repeat the failure.
  if (has_failure(findings)) return findings;
  for (const std::string& warning : machine.tls.warnings) {
    findings.push_back({"tls", kWarning, warning, "correct the file"});
  }
  return findings;
}

Finding judge_file(const std::string& file, int error, std::string_view module) {
  if (error == 0) return {"rdma_access", kOk, file + " can be opened"};
  return {"rdma_access", kFailed,
          fmt::format("{}: {}", file, std::generic_category().message(error)),
          error == ENOENT
              ? fmt::format("modprobe {}; a container needs /dev/infiniband passed in", module)
              : "let this user read and write it, as rdma-core's udev rules do; a container needs "
                "--device"};
}

Findings judge_port(const Device& device, const DevicePort& port) {
  const std::string name = fmt::format("{} port {}", device.name, port.number);
  const bool is_infiniband = port.link_layer == "InfiniBand";
  if (port.state != "ACTIVE") {
    return {{"rdma_port", kFailed, fmt::format("{} is {}", name, port.state),
             is_infiniband ? "check the cable, and that the subnet has a manager, such as opensm"
                           : "check the cable, and bring its interface up with `ip link set`"}};
  }
  const Finding active{"rdma_port", kOk,
                       fmt::format("{} is active: {}, {}", name, port.link_layer, port.rate)};
  if (port.interfaces.empty()) {
    return {active,
            {"rdma_address", kFailed, name + " has no interface in this network namespace",
             fmt::format("{}a container needs the host's network",
                         is_infiniband ? "modprobe ib_ipoib; " : "")}};
  }
  const std::string remedy = "ip address add ADDRESS/LENGTH dev " + port.interfaces.front();
  if (port.addresses.empty()) {
    return {active, {"rdma_address", kFailed, name + " has no IP address", remedy}};
  }
  const std::string has = fmt::format("{} has {}", name, fmt::join(port.addresses, ", "));
  const auto is_link_local = [](const std::string& text) { return text.find('%') != text.npos; };
  if (std::ranges::all_of(port.addresses, is_link_local)) {
    return {active, {"rdma_address", kWarning, has + ", which is only link-local", remedy}};
  }
  return {active, {"rdma_address", kOk, has}};
}

// One of the alternatives is enough, and the others' failures are then only warnings.
Findings any_one_of(const std::vector<Findings>& alternatives) {
  Findings findings;
  for (const Findings& alternative : alternatives) append(findings, alternative);
  return std::ranges::all_of(alternatives, has_failure) ? findings : as_warnings(findings);
}

Findings judge_device(const Device& device) {
  if (device.is_iwarp) {
    return {{"rdma_device", kFailed, device.name + " is an iWARP device, which cannot carry RDS",
             "use InfiniBand or RoCE; some cards can be switched to RoCE"}};
  }
  Findings findings{
      {"rdma_device", kOk,
       device.name + (device.driver.empty() ? "" : ", with the driver " + device.driver)}};
  if (device.file.empty()) {
    findings.push_back({"rdma_access", kFailed, device.name + " is not offered to programs",
                        "modprobe ib_uverbs"});
  } else {
    findings.push_back(judge_file(device.file, device.file_error, "ib_uverbs"));
  }
  if (device.has_provider) {
    findings.push_back({"rdma_provider", kOk, "libibverbs can use " + device.name});
  } else if (!has_failure(findings)) {
    findings.push_back({"rdma_provider", kFailed, "libibverbs cannot use " + device.name,
                        "install ibverbs-providers, or the vendor's provider for this device"});
  }
  std::vector<Findings> ports;
  ports.reserve(device.ports.size());
  for (const DevicePort& port : device.ports) ports.push_back(judge_port(device, port));
  append(findings, any_one_of(ports));
  return findings;
}

// If one of these checks fails, the library treats every address as being on no RDMA device.
Findings judge_devices(const Machine& machine) {
  if (!machine.is_built_with_rdma) {
    return {{"rdma_build", kFailed, "librds was built without rdma-core",
             "install librdmacm-dev and libibverbs-dev, or rdma-core-devel, and build again"}};
  }
  Findings findings{{"rdma_build", kOk, "librds was built with rdma-core"}};
  if (machine.devices.empty()) {
    findings.push_back({"rdma_device", kFailed, "this machine has no RDMA device",
                        "load its driver; without hardware: rdma link add rxe0 type rxe netdev "
                        "eth0"});
    return findings;
  }
  std::vector<Findings> devices;
  devices.reserve(machine.devices.size());
  for (const Device& device : machine.devices) devices.push_back(judge_device(device));
  append(findings, any_one_of(devices));
  findings.push_back(judge_file("/dev/infiniband/rdma_cm", machine.cm_file_error, "rdma_ucm"));
  return findings;
}

Finding judge_rdma_module(const Machine& machine) {
  if (!machine.has_rds_rdma_module) return {"rdma_module", kOk, "rds_rdma is not loaded"};
  return {"rdma_module", kFailed, "the kernel's rds_rdma holds the RDS ports on every address",
          "modprobe -r rds_rdma"};
}

Finding judge_locked_memory(const Machine& machine) {
  if (!machine.lockable_bytes) return {"locked_memory", kOk, "this process has no limit"};
  const std::uint64_t bytes = *machine.lockable_bytes;
  const std::string limit = fmt::format("the limit is {} KiB", bytes / kKib);
  if (bytes >= kAmpleLockable) return {"locked_memory", kOk, limit};
  const bool works = bytes >= kLeastLockable;
  return {"locked_memory", works ? kWarning : kFailed,
          limit + (works ? ", so buffers and queues will be cut down" : ", which is too little"),
          "raise `ulimit -l` to 8192 or more, or LimitMEMLOCK in the systemd unit"};
}

// Returns whether RDMA will work.
bool judge_rdma(const Machine& machine, Findings& findings) {
  if (!machine.allows_rdma) {
    findings.push_back({"rdma", kSkipped, "RDS_TRANSPORT leaves it out"});
    return false;
  }
  if (machine.tls.mode != Tls::Mode::kOff && !machine.tls.has_exempt_ranges) {
    findings.push_back({"rdma", machine.allows_tcp ? kSkipped : kFailed,
                        "RDMA is not encrypted, so with TLS no peer may use it",
                        "list the addresses of a trusted fabric in RDS_TLS_EXEMPT"});
    return false;
  }
  Findings devices = judge_devices(machine);
  const bool has_device = !has_failure(devices);
  Findings rest{judge_rdma_module(machine), judge_locked_memory(machine)};
  if (!has_device && machine.allows_tcp) {
    // Every address falls back to TCP, so these are no failures. On a machine without a card they
    // are not even warnings.
    devices = as_warnings(devices);
    rest = as_warnings(rest);
    if (machine.devices.empty()) devices.back().verdict = kSkipped;
  }
  append(findings, devices);
  if (!machine.devices.empty()) append(findings, rest);
  return has_device;
}

Finding judge_tcp_port(const Machine& machine) {
  const std::string port = fmt::format("TCP port {}", machine.tcp_port);
  switch (machine.tcp_port_error) {
    case 0: return {"tcp_port", kOk, port + " is not taken on every address"};
    case EADDRINUSE:
      if (machine.has_rds_tcp_module && machine.tcp_port == kKernelTcpPort) {
        return {"tcp_port", kFailed, "the kernel's rds_tcp holds " + port + " on every address",
                "modprobe -r rds_tcp, or give all peers another RDS_TCP_PORT"};
      }
      return {"tcp_port", kFailed, "another program holds " + port + " on every address",
              "stop it (`ss -ltnp` names it), or give all peers another RDS_TCP_PORT"};
    default:
      return {"tcp_port", kFailed,
              fmt::format("{} cannot be bound: {}", port,
                          std::generic_category().message(machine.tcp_port_error)),
              "give all peers another RDS_TCP_PORT; one below 1024 needs privileges"};
  }
}

Finding judge_descriptors(const Machine& machine) {
  const std::string limit =
      fmt::format("the limit is {}, and each TCP peer takes one", machine.descriptor_limit);
  if (machine.descriptor_limit >= kAmpleDescriptors) return {"descriptors", kOk, limit};
  return {"descriptors", kWarning, limit,
          "raise `ulimit -n` to 1024 or more, or LimitNOFILE in the systemd unit"};
}

Finding judge_uring(const Machine& machine) {
  if (!machine.allows_uring) return {"io_uring", kSkipped, "RDS_IO leaves it out"};
  if (machine.uring_refusal.empty()) return {"io_uring", kOk, "it can be used"};
  if (machine.requires_uring) {
    return {"io_uring", kFailed, machine.uring_refusal, "remove that cause, or set RDS_IO=auto"};
  }
  return {"io_uring", kWarning, machine.uring_refusal,
          "none is needed, as epoll does the same work; RDS_IO=epoll chooses it"};
}

Finding firewall_reminder(const Machine& machine, bool has_rdma) {
  std::vector<std::string> ports;
  if (has_rdma) ports.emplace_back("UDP port 4791 on RoCE v2");
  if (machine.allows_tcp) ports.push_back(fmt::format("TCP port {}", machine.tcp_port));
  return {"firewall", kSkipped, "the path to a peer cannot be seen from here",
          fmt::format("try `rds-ping PEER`; it needs {}, in both directions",
                      fmt::join(ports, " or "))};
}

}  // namespace

Readiness judge(const Machine& machine) {
  Readiness readiness{judge_settings(machine)};
  Findings& findings = readiness.findings;
  append(findings, judge_tls(machine));
  const bool has_rdma = judge_rdma(machine, findings);
  if (machine.allows_tcp) {
    append(findings, {judge_tcp_port(machine), judge_descriptors(machine), judge_uring(machine)});
  } else {
    findings.push_back({"tcp", kSkipped, "RDS_TRANSPORT leaves it out"});
  }
  if (has_rdma || machine.allows_tcp) findings.push_back(firewall_reminder(machine, has_rdma));
  if (has_failure(findings)) return readiness;
  if (has_rdma) readiness.transports.emplace_back("rdma");
  if (machine.allows_tcp) readiness.transports.emplace_back("tcp");
  if (!machine.allows_rdma && !machine.allows_tcp) readiness.transports.emplace_back("loop");
  return readiness;
}

}  // namespace librds::tools::info
