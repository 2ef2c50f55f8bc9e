#include "rds/attach/deeds.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "rds/attach/names.hpp"

namespace librds::attach {
namespace {

constexpr std::uint32_t kMostConnectionRecords = 1 << 20;

// This uses pread, because reading through a mapping would allocate the file's holes.
template <typename Record>
bool read_records(int file, std::size_t offset, std::size_t count, std::vector<Record>& records) {
  records.resize(count);
  const std::size_t size = count * sizeof(Record);
  if (::pread(file, records.data(), size, static_cast<off_t>(offset)) != static_cast<ssize_t>(size))
    return false;
  std::erase_if(records, [](const Record& record) { return record.is_used == 0; });
  return true;
}

bool makes_no_sense(const ConnectionRecord& record) {
  const TransportKind transport = record.key.transport;
  return checked(record.key.peer) != record.key.peer || record.history.kind > PeerKind::kLibrds ||
         (transport != TransportKind::kRdma && transport != TransportKind::kTcp &&
          transport != TransportKind::kLoop);
}

}  // namespace

Result<std::shared_ptr<Deeds>> Deeds::from(PassedDescriptors files) {
  const int file = files[0].get();
  if (Status usable = check_memory_file(file, sizeof(LedgerHead)).status(); !usable.ok()) {
    return usable;
  }
  Result<Mapping> head = Mapping::of(file, 0, sizeof(LedgerHead), Mapping::Access::kRead);
  if (!head.ok()) return head.status();
  return std::make_shared<Deeds>(std::move(files), std::move(*head));
}

std::span<const int> Deeds::descriptors() {
  descriptors_ = {files_[0].get(), files_[1].get()};
  return std::span(descriptors_).first(files_[1] ? 2 : 1);
}

Result<LedgerCopy> Deeds::copy_ledger(const Address& address) const {
  const LedgerHead& found = head();
  LedgerCopy copy{found.generation, found.incarnation | 1, found.belongs_to_daemon != 0};
  const int file = files_[0].get();
  if (found.address != address ||
      !read_records(file, Ledger::kPortsOffset, std::min(found.ports.size, Ledger::kPortCapacity),
                    copy.ports) ||
      !read_records(file, Ledger::kConnectionsOffset,
                    std::min(found.connections.size, kMostConnectionRecords), copy.connections)) {
    return Status(EPROTO, "what was passed as the address's ledger is not that");
  }
  std::erase_if(copy.connections, makes_no_sense);
  return copy;
}

bool is_ledger_of_trusted_user(int file) {
  struct stat status {};
  return (seals_of(file) & kSealFutureWrite) != 0 && ::fstat(file, &status) == 0 &&
         (status.st_uid == 0 || status.st_uid == ::geteuid());
}

bool has_heirs(std::uint16_t tcp_port, const Address& address) {
  return is_datagram_name(heirs_name(tcp_port, address));
}

Result<LedgerFile> LedgerFile::create(std::uint32_t connections) {
  const std::size_t size = Ledger::size_for(std::min(connections, kMostConnectionRecords));
  Result<UniqueFd> file = create_memory_file();
  if (!file.ok()) return file.status();
  // Allocating the last byte gives the file its size, and the pages between come as they are used.
  if (Status sized = allocate_pages(file->get(), size - 1, 1); !sized.ok()) return sized;
  Result<Mapping> memory = Mapping::of(file->get(), 0, size);
  if (!memory.ok()) return memory.status();
  // Before Linux 5.1 there is no F_SEAL_FUTURE_WRITE, and a ledger is as safe as its clients are.
  static_cast<void>(add_seals(file->get(), kSealFutureWrite));
  const Status sealed = add_seals(file->get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  if (!sealed.ok()) return sealed;
  return LedgerFile{std::move(*file), std::move(*memory)};
}

}  // namespace librds::attach
