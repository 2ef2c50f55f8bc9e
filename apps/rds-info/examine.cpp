// The library's own code checks the settings, the TLS files, io_uring and locked memory, so that
// the answers are the ones that a program will get.
#include "apps/rds-info/examine.hpp"

#include <gnu/libc-version.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "apps/common/descriptor.hpp"
#include "apps/common/endpoint.hpp"
#include "apps/rds-info/devices.hpp"
#include "rds/base/settings.hpp"
#include "transport/tcp/uring.hpp"
#include "transport/tls/tls.hpp"
#include "transport/transports.hpp"

#ifdef RDS_HAVE_RDMA
#include <infiniband/verbs.h>

#include "transport/rdma/locked_memory.hpp"
#endif

namespace librds::tools::info {
namespace {

void examine_system(Machine& machine) {
  utsname system{};
  ::uname(&system);
  machine.kernel = system.release;
  machine.architecture = system.machine;
  machine.libc = ::gnu_get_libc_version();
  machine.page_size = ::sysconf(_SC_PAGESIZE);
}

Tls examine_tls(const Settings& settings) {
  Tls found{.has_exempt_ranges = !settings.tls_exempt.empty()};
  if (const Status checked = check_tls_settings(settings); !checked.ok()) {
    found.error = checked.text();
    return found;
  }
  if (!settings.uses_tls()) return found;
  if (settings.host == HostMode::kNever) {
    found.mode = Tls::Mode::kDemandedOfHost;
    return found;
  }
  found.mode = settings.tls_psk_file.empty() ? Tls::Mode::kCertificates : Tls::Mode::kSharedKey;
  const Time now;
  Log log(
      LogLevel::kWarning,
      [&found](LogLevel, std::string_view line) { found.warnings.emplace_back(line); }, now);
  const auto keyring = tls::open_keyring(settings, log);
  if (!keyring.ok()) {
    found.error = keyring.status().text();
    return found;
  }
  const tls::Date expiry = (*keyring)->certificate_expiry();
  found.certificate_expiry = expiry.time_since_epoch().count();
  found.certificate_time_left = expiry - (*keyring)->clocks().date();
  return found;
}

void examine_settings(Machine& machine) {
  for (const std::string_view name : setting_names()) {
    if (const auto variable = setting::find(process_environment(), name)) {
      machine.settings.emplace_back(variable->name, variable->value);
    }
  }
  const Result<Settings> read = read_settings();
  if (!read.ok()) machine.settings_error = read.status().text();
  const Settings settings = read.ok() ? *read : Settings();
  machine.settings_warnings = settings.warnings;
  const bool is_automatic = settings.transport == TransportMode::kAuto;
  machine.allows_rdma = is_automatic || settings.transport == TransportMode::kRdma;
  machine.allows_tcp = is_automatic || settings.transport == TransportMode::kTcp;
  machine.allows_uring = settings.io != IoMode::kEpoll;
  machine.requires_uring = settings.io == IoMode::kUring;
  machine.tcp_port = settings.tcp_port;
  if (read.ok()) machine.tls = examine_tls(settings);
}

#ifdef RDS_HAVE_RDMA
void open_with_verbs(ibv_device& listed, Device& device) {
  const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(::ibv_open_device(&listed),
                                                                    ::ibv_close_device);
  ibv_device_attr limits{};
  if (!context || ::ibv_query_device(context.get(), &limits) != 0) return;
  device.has_provider = true;
  device.limits = {{"vendor_id", limits.vendor_id},
                   {"vendor_part_id", limits.vendor_part_id},
                   {"max_qp", limits.max_qp},
                   {"max_qp_wr", limits.max_qp_wr},
                   {"max_sge", limits.max_sge},
                   {"max_cq", limits.max_cq},
                   {"max_cqe", limits.max_cqe},
                   {"max_srq", limits.max_srq},
                   {"max_srq_wr", limits.max_srq_wr},
                   {"max_mr", limits.max_mr},
                   {"max_mr_size", limits.max_mr_size},
                   {"max_qp_rd_atom", limits.max_qp_rd_atom},
                   {"max_qp_init_rd_atom", limits.max_qp_init_rd_atom},
                   {"atomic_cap", limits.atomic_cap},
                   {"device_cap_flags", limits.device_cap_flags}};
}

void examine_verbs(Machine& machine) {
  machine.is_built_with_rdma = true;
  if (const std::size_t bytes = rdma::lockable_bytes_of_process(); bytes != SIZE_MAX) {
    machine.lockable_bytes = bytes;
  }
  if (machine.devices.empty()) return;
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(::ibv_get_device_list(&count),
                                                                  ::ibv_free_device_list);
  if (!list) return;
  for (ibv_device* listed : std::span(list.get(), count)) {
    const auto device =
        std::ranges::find(machine.devices, ::ibv_get_device_name(listed), &Device::name);
    if (device != machine.devices.end()) open_with_verbs(*listed, *device);
  }
}
#else
void examine_verbs(Machine&) {}
#endif

bool has_module(const std::string& name) {
  return ::access(("/sys/module/" + name).c_str(), F_OK) == 0;
}

// Tries the port on an address that nobody uses. librds listens on single addresses, so a conflict
// here means that something else holds the port on all of them. The socket never listens, and so is
// in nobody's way.
int tcp_port_error(std::uint16_t port) {
  const Endpoint unused = Endpoint::resolve("127.255.255.254").with_port(port);
  const Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) return errno;
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  // IP_FREEBIND lets the bind work even if the loopback interface is down.
  ::setsockopt(socket.get(), IPPROTO_IP, IP_FREEBIND, &on, sizeof on);
  return ::bind(socket.get(), unused.data(), unused.size()) == 0 ? 0 : errno;
}

void examine_tcp(Machine& machine) {
  machine.has_rds_tcp_module = has_module("rds_tcp");
  machine.tcp_port_error = tcp_port_error(machine.tcp_port);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  machine.descriptor_limit = files.rlim_cur;
  if (!machine.allows_uring) return;
  const std::unique_ptr<tcp::BatchRing> ring = tcp::make_batch_ring();
  if (!ring->status().ok()) machine.uring_refusal = ring->status().text();
}

}  // namespace

Machine examine_machine() {
  Machine machine;
  examine_system(machine);
  examine_settings(machine);
  machine.devices = read_devices("/", interface_addresses());
  machine.cm_file_error = access_error("/dev/infiniband/rdma_cm");
  machine.has_rds_rdma_module = has_module("rds_rdma");
  examine_verbs(machine);
  if (machine.allows_tcp) examine_tcp(machine);
  return machine;
}

}  // namespace librds::tools::info
