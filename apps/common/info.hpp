// Reading the RDS_INFO_* options.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "apps/common/rds_socket.hpp"

namespace librds::tools {

struct InfoBytes {
  std::vector<std::byte> bytes;
  std::size_t record_size = 0;
};

// The result is empty if the option does not exist, as librds's own do not on the kernel's RDS.
InfoBytes read_info_bytes(const RdsSocket& socket, int option);

// Each record is cut or zero-filled to fit, since another release may have another size.
template <typename Record>
std::vector<Record> split_records(const InfoBytes& info) {
  if (info.record_size == 0) return {};
  std::vector<Record> records(info.bytes.size() / info.record_size);
  for (std::size_t index = 0; index < records.size(); ++index) {
    std::memcpy(&records[index], &info.bytes[index * info.record_size],
                std::min(info.record_size, sizeof(Record)));
  }
  return records;
}

template <typename Record>
std::vector<Record> read_info(const RdsSocket& socket, int option) {
  return split_records<Record>(read_info_bytes(socket, option));
}

// The text in a record's field. It comes from another process, so it may lack its NUL, and control
// characters are replaced before they reach a terminal.
std::string printable(const void* field, std::size_t size);
template <typename Character, std::size_t kSize>
std::string printable(const Character (&field)[kSize]) {
  return printable(field, kSize);
}

// Why the connection between two addresses is not up, in words; "" if it is, or nothing is known.
std::string connection_trouble(const RdsSocket& socket, const Endpoint& local,
                               const Endpoint& remote);

}  // namespace librds::tools
