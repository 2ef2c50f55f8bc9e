#include "rds/io/shared_memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

namespace librds {

Result<UniqueFd> create_memory_file() {
  UniqueFd file =
      open_descriptor([] { return ::memfd_create("librds", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file) return system_failure("cannot create shared memory");
  return file;
}

Status allocate_pages(int file, std::uint64_t offset, std::uint64_t size) {
  // Going past this limit would raise SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur) {
    return {ENOMEM, concat("process ", ::getpid(), " needs ", offset + size, " bytes of shared ",
                           "memory, more than its limit on file size; raise `ulimit -f` there")};
  }
  while (size > 0 &&
         ::fallocate(file, 0, static_cast<off_t>(offset), static_cast<off_t>(size)) != 0) {
    if (errno == EINTR) continue;
    return {ENOMEM,
            concat("cannot allocate ", size, " bytes of shared memory: ", errno_text(errno))};
  }
  return {};
}

// This is a raw system call, because a preloaded wrapper may have replaced fcntl.
Status add_seals(int file, int seals) {
  if (::syscall(SYS_fcntl, file, F_ADD_SEALS, seals) == 0) return {};
  return system_failure("cannot seal shared memory");
}

int seals_of(int file) {
  return static_cast<int>(std::max(::syscall(SYS_fcntl, file, F_GET_SEALS), 0L));
}

Result<UniqueFd> create_shared_file(std::size_t size) {
  Result<UniqueFd> file = create_memory_file();
  if (!file.ok()) return file;
  Status made = allocate_pages(file->get(), 0, size);
  if (made.ok()) made = add_seals(file->get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  if (!made.ok()) return made;
  return file;
}

Result<std::uint64_t> check_memory_file(int file, std::uint64_t least_size) {
  if (file < 0) {
    return Status(EMFILE, "no descriptor was free to receive shared memory; raise `ulimit -n`");
  }
  struct statfs system {};
  struct stat status {};
  if ((seals_of(file) & F_SEAL_SHRINK) == 0 || ::fstatfs(file, &system) != 0 ||
      system.f_type != TMPFS_MAGIC || ::fstat(file, &status) != 0 ||
      static_cast<std::uint64_t>(status.st_size) < least_size) {
    return Status(EPROTO, "what was passed as shared memory is not that");
  }
  return std::uint64_t{status.st_ino};
}

Result<Mapping> Mapping::of(int file, std::uint64_t offset, std::size_t size, Access access,
                            UnforkedMemory::Repair repair) {
  if (file < 0) {
    return Status(EMFILE, "no descriptor was free to receive shared memory; raise `ulimit -n`");
  }
  void* start = ::mmap(nullptr, size, access == Access::kRead ? PROT_READ : PROT_READ | PROT_WRITE,
                       MAP_SHARED, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) return system_failure("cannot map shared memory");
  return Mapping(UnforkedMemory({static_cast<std::byte*>(start), size}, repair));
}

Result<Mapping> map_checked(int file, std::uint64_t offset, std::size_t size) {
  const Result<std::uint64_t> checked = check_memory_file(file, offset + size);
  return checked.ok() ? Mapping::of(file, offset, size) : checked.status();
}

Mapping::~Mapping() {
  if (!bytes().empty()) ::munmap(bytes().data(), bytes().size());
}

}  // namespace librds
