// The RDS_INFO_* options: snapshots, as arrays of the kernel's records.
#pragma once

#include <cstddef>
#include <vector>

namespace librds {

class Client;

// 0 if it is no information option.
std::size_t info_record_size(int option);
// The records of this process alone.
std::vector<std::byte> describe_process(Client& client, int option);
// The records of every process that hosts a node and lets this one ask.
std::vector<std::byte> collect_info(Client& client, int option);

}  // namespace librds
