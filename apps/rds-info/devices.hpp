// The RDMA devices as the kernel describes them, whether or not libibverbs can use them.
#pragma once

#include <filesystem>
#include <map>

#include "apps/rds-info/machine.hpp"

namespace librds::tools::info {

using AddressesByInterface = std::multimap<std::string, std::string>;

AddressesByInterface interface_addresses();

// Reads sys/ and dev/ below `root`. It leaves out what only libibverbs knows: the provider and the
// limits.
std::vector<Device> read_devices(const std::filesystem::path& root,
                                 const AddressesByInterface& addresses);

// 0 if this process may read and write the file, or else the errno.
int access_error(const std::filesystem::path& file);

}  // namespace librds::tools::info
