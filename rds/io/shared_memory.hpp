// Memory that processes share. No holder of a file can shrink it, so no access gives SIGBUS.
#pragma once

#include "rds/base/status.hpp"
#include "rds/base/types.hpp"
#include "rds/base/unique_fd.hpp"
#include "rds/io/unforked_memory.hpp"

namespace librds {

// A memfd of no size, which can be sealed.
Result<UniqueFd> create_memory_file();
// Allocates the pages now, so that a shortage is an error here. The file grows if need be.
Status allocate_pages(int file, std::uint64_t offset, std::uint64_t size);
inline constexpr int kSealFutureWrite = 0x10;  // glibc 2.28 has no name for it.
Status add_seals(int file, int seals);
// The file's F_SEAL_* bits, or 0 for a file that cannot have any.
int seals_of(int file);
// A memfd whose pages are allocated, and whose size is sealed.
Result<UniqueFd> create_shared_file(std::size_t size);
// The inode of a file from another process. EPROTO unless it is a memfd that cannot shrink.
Result<std::uint64_t> check_memory_file(int file, std::uint64_t least_size);

class Mapping {
 public:
  enum class Access : std::uint8_t { kRead, kWrite };

  // A forked child does not inherit the mapping.
  static Result<Mapping> of(int file, std::uint64_t offset, std::size_t size,
                            Access access = Access::kWrite,
                            UnforkedMemory::Repair repair = nullptr);

  Mapping() = default;
  Mapping(Mapping&&) noexcept = default;
  Mapping& operator=(Mapping&&) noexcept = default;
  ~Mapping();

  MutableBytes bytes() const { return memory_.bytes(); }

 private:
  explicit Mapping(UnforkedMemory memory) : memory_(std::move(memory)) {}

  UnforkedMemory memory_;
};

// Maps a part of a file from another process, after `check_memory_file`.
Result<Mapping> map_checked(int file, std::uint64_t offset, std::size_t size);

}  // namespace librds
