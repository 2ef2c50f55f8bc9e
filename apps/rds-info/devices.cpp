#include "apps/rds-info/devices.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <set>

#include "apps/common/endpoint.hpp"
#include "apps/common/failure.hpp"
#include "apps/common/info.hpp"
#include "apps/common/numbers.hpp"

namespace librds::tools::info {
namespace {

using Path = std::filesystem::path;

// Empty if the file cannot be read, as an unused entry of a GID table cannot.
std::string first_line(const Path& file) {
  std::string line;
  std::ifstream stream(file);
  std::getline(stream, line);
  return printable(line.data(), line.size());
}

// Returns "ACTIVE" for a file that says "4: ACTIVE".
std::string word_after_number(const Path& file) {
  const std::string line = first_line(file);
  const std::size_t colon = line.find(": ");
  return colon == std::string::npos ? line : line.substr(colon + 2);
}

// The result is empty if the folder is missing.
std::set<Path> entries_of(const Path& folder) {
  std::error_code ignored;
  return {std::filesystem::directory_iterator(folder, ignored), {}};
}

// Finds a port's network interfaces. On RoCE the GID table names them, VLANs and bonds included. On
// InfiniBand they are the adapter's IPoIB interfaces, which count its ports from 0.
std::set<std::string> interfaces_of(const Path& device, const Path& folder,
                                    const DevicePort& port) {
  std::set<std::string> names;
  for (const Path& entry : entries_of(folder / "gid_attrs/ndevs")) names.insert(first_line(entry));
  names.erase("");
  if (port.link_layer != "InfiniBand") return names;
  for (const Path& interface : entries_of(device / "device/net")) {
    if (first_line(interface / "dev_port") == std::to_string(port.number - 1)) {
      names.insert(interface.filename());
    }
  }
  return names;
}

DevicePort read_port(const Path& device, const Path& folder,
                     const AddressesByInterface& addresses) {
  DevicePort port{
      .number = static_cast<unsigned>(parse_number(folder.filename().string()).value_or(0)),
      .state = word_after_number(folder / "state"),
      .link_layer = first_line(folder / "link_layer"),
      .rate = first_line(folder / "rate")};
  for (const std::string& name : interfaces_of(device, folder, port)) {
    port.interfaces.push_back(name);
    for (auto [next, end] = addresses.equal_range(name); next != end; ++next) {
      port.addresses.push_back(next->second);
    }
  }
  return port;
}

}  // namespace

AddressesByInterface interface_addresses() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) fail_system_call("cannot list this machine's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  AddressesByInterface addresses;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    // An address may have a label of its own, such as eth0:1.
    const std::string label = entry->ifa_name;
    addresses.emplace(label.substr(0, label.find(':')), Endpoint(entry->ifa_addr).host());
  }
  return addresses;
}

std::vector<Device> read_devices(const Path& root, const AddressesByInterface& addresses) {
  std::vector<Device> devices;
  for (const Path& folder : entries_of(root / "sys/class/infiniband")) {
    std::error_code ignored;
    Device device{
        .name = folder.filename(),
        .driver = std::filesystem::read_symlink(folder / "device/driver", ignored).filename(),
        .firmware = first_line(folder / "fw_ver"),
        .board = first_line(folder / "board_id"),
        .is_iwarp = word_after_number(folder / "node_type") == "RNIC"};
    for (const Path& port : entries_of(folder / "ports")) {
      device.ports.push_back(read_port(folder, port, addresses));
    }
    for (const Path& verbs : entries_of(root / "sys/class/infiniband_verbs")) {
      if (first_line(verbs / "ibdev") != device.name) continue;
      device.file = "/dev/infiniband" / verbs.filename();
      device.file_error = access_error(root / Path(device.file).relative_path());
    }
    devices.push_back(std::move(device));
  }
  return devices;
}

// It opens the file, because a container's device rules do not show in the permissions.
int access_error(const Path& file) {
  const int fd = ::open(file.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return errno;
  ::close(fd);
  return 0;
}

}  // namespace librds::tools::info
