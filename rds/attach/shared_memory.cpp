#include "rds/attach/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

namespace librds::attach {

Result<UniqueFd> create_shared_file(std::size_t size) {
  // Going past this limit would raise SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return Status(ENOMEM, concat("the host needs ", size, " bytes of shared memory, more than its ",
                                 "limit on file size; raise `ulimit -f` there"));
  }
  UniqueFd file =
      open_descriptor([] { return ::memfd_create("librds", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file) return system_failure("the host cannot create shared memory");
  int allocated = 0;
  while (size > 0 && (allocated = ::fallocate(file.get(), 0, 0, static_cast<off_t>(size))) != 0 &&
         errno == EINTR) {
  }
  if (allocated != 0) {
    return Status(ENOMEM, concat("the host cannot allocate ", size,
                                 " bytes of shared memory: ", errno_text(errno)));
  }
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return system_failure("the host cannot seal shared memory");
  }
  return file;
}

Result<Mapping> Mapping::of(int file, std::initializer_list<Part> parts,
                            UnforkedMemory::Repair repair) {
  if (file < 0)
    return Status(EMFILE, "no descriptor was free to receive shared memory; raise `ulimit -n`");
  std::size_t total = 0;
  for (const Part& part : parts) total += part.size;
  void* start =
      ::mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return system_failure("cannot map shared memory");

  auto* next = static_cast<std::byte*>(start);
  for (const Part& part : parts) {
    if (::mmap(next, part.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
               static_cast<off_t>(part.offset)) == MAP_FAILED) {
      Status failure = system_failure("cannot map shared memory");
      ::munmap(start, total);
      return failure;
    }
    next += part.size;
  }
  return Mapping(UnforkedMemory({static_cast<std::byte*>(start), total}, repair));
}

Mapping::~Mapping() {
  if (!bytes().empty()) ::munmap(bytes().data(), bytes().size());
}

}  // namespace librds::attach
