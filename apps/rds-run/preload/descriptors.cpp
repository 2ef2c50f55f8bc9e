#include "apps/rds-run/preload/descriptors.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "apps/common/transient_host.hpp"
#include "rds/api/c_boundary.hpp"
#include "rds/api/library.hpp"
#include "rds/api/unbound_note.hpp"
#include "rds/attach/names.hpp"

namespace librds::preload {
namespace {

// How far to look for inherited descriptors where /proc is not mounted.
constexpr int kUsualDescriptorLimit = 1024;

constinit std::atomic<pid_t> memory_owner = 0;
// The descriptor that keeps the transient host alive for this process and its children.
constinit std::atomic<int> lease = -1;

class KeptErrno : Pinned {
 public:
  ~KeptErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

// Runs `body` under the library's lock. A failure is ignored here: the socket's next call repeats
// the bookkeeping, and reports the failure.
void with_lock(auto body) {
  if (is_inside_library()) return;
  const KeptErrno kept;
  c_call([&] {
    const std::lock_guard lock(Library::mutex());
    body(Library::current());
    return Status();
  });
}

__attribute__((constructor)) void start_up() {
  const KeptErrno kept;
  Client::is_preloaded = true;
  memory_owner = ::getpid();
  ::pthread_atfork(nullptr, nullptr, [] { memory_owner = ::getpid(); });
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir("/proc/self/fd"), ::closedir);
  if (!folder) {
    for (int fd = 0; fd < kUsualDescriptorLimit; ++fd) note_foreign(fd);
    return;
  }
  while (const dirent* entry = ::readdir(folder.get())) {
    if (entry->d_name[0] != '.') note_foreign(std::atoi(entry->d_name));
  }
}

}  // namespace

bool is_still_rds(int fd) {
  if (!is_rds(fd)) return false;
  const KeptErrno kept;
  int type = 0;
  socklen_t size = sizeof type;
  if (::syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 &&
      type == SOCK_SEQPACKET) {
    return true;
  }
  note_other(fd);
  return false;
}

bool is_inside_library() { return LaneLock::is_held_here(); }

bool borrows_memory() {
  const pid_t owner = memory_owner;
  return owner != 0 && owner != ::getpid();
}

bool is_protected(int fd) {
  if (fd >= 0 && fd == lease) return true;
  return is_library_descriptor(fd) && !is_inside_library() && !borrows_memory();
}

int next_special(int first, int last) {
  int next = -1;
  for (const int fd :
       {next_listed_descriptor(first, last), next_library_descriptor(first, last), lease.load()}) {
    if (fd >= first && fd <= last && (next < 0 || fd < next)) next = fd;
  }
  return next;
}

bool vacate(int fd) {
  if (fd < 0 || fd != lease) return !is_protected(fd);
  const KeptErrno kept;
  const auto moved = static_cast<int>(::syscall(SYS_fcntl, fd, F_DUPFD, fd));
  if (!borrows_memory()) lease = moved;
  return true;
}

void note_other(int fd) {
  if (!is_listed_descriptor(fd) || borrows_memory()) return;
  unlist_descriptor(fd);
  with_lock([&](Library* library) {
    if (library != nullptr) library->table().remove_descriptor(fd);
  });
}

void note_duplicate(int fd, int copy) {
  if (borrows_memory()) return;
  note_other(copy);
  list_descriptor(copy);
  with_lock([&](Library* library) {
    OpenSocket* socket = library != nullptr ? library->table().find(fd) : nullptr;
    if (socket != nullptr) library->table().add_descriptor(copy, *socket);
  });
}

void note_foreign(int fd) {
  if (is_inside_library()) return;
  const KeptErrno kept;
  note_other(fd);
  c_call([&] {
    const std::string name = Descriptor::name_at_other_end(fd);
    if (name.starts_with(tools::kLeaseNamePrefix)) lease = fd;
    if (name.empty() ? read_unbound_note(fd).has_value()
                     : attach::SocketName::parse(name).has_value()) {
      list_descriptor(fd);
    }
    return Status();
  });
}

void note_use(int fd) {
  if (!is_rds(fd)) return;
  with_lock([&](Library* library) {
    if (library != nullptr && library->table().find(fd) != nullptr) return;
    if (Result<Library*> started = Library::get(); started.ok()) {
      static_cast<void>((*started)->identify(fd));
    }
  });
}

}  // namespace librds::preload
