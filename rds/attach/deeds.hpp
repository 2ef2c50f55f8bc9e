// The deeds of an address: two descriptors that each of its clients holds, so that any of them can
// become its next host. The processes that hold the deeds are the address's heirs.
#pragma once

#include <memory>
#include <vector>

#include "rds/attach/control_socket.hpp"
#include "rds/core/ledger.hpp"
#include "rds/io/shared_memory.hpp"

namespace librds::attach {

// A ledger as its last host left it, without the records that are not in use or make no sense.
struct LedgerCopy {
  std::uint64_t generation = 0;
  std::uint64_t incarnation = 0;
  bool belongs_to_daemon = false;
  std::vector<ConnectionRecord> connections;
  std::vector<PortRecord> ports;
};

class Deeds : Pinned {
 public:
  // `files` are the ledger's file, and a socket that has the address's heirs_name. That name lasts
  // as long as any process holds the socket, and so tells a new host that it has to go on from a
  // ledger.
  static Result<std::shared_ptr<Deeds>> from(PassedDescriptors files);
  Deeds(PassedDescriptors files, Mapping head) : files_(std::move(files)), head_(std::move(head)) {}

  PassedDescriptors& files() { return files_; }
  // The files that are open. The second is missing if another process had its name.
  std::span<const int> descriptors();
  const LedgerHead& head() const {
    return *reinterpret_cast<const LedgerHead*>(head_.bytes().data());
  }
  Result<LedgerCopy> copy_ledger(const Address& address) const;

 private:
  PassedDescriptors files_;
  std::array<int, 2> descriptors_{};
  Mapping head_;
};

// Whether root or this process's user made the file, and nobody else can have written it.
bool is_ledger_of_trusted_user(int file);
// Whether any process holds the deeds of the address.
bool has_heirs(std::uint16_t tcp_port, const Address& address);

// A ledger's memory, which only this process can write, and its file.
struct LedgerFile {
  static Result<LedgerFile> create(std::uint32_t connections);

  UniqueFd file;
  Mapping memory;
};

}  // namespace librds::attach
