#include "transport/rdma/locked_memory.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "rds/base/unique_fd.hpp"

namespace librds::rdma {

std::size_t lockable_bytes_of_process() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  std::array<char, 4096> status{};
  const UniqueFd file =
      open_descriptor([] { return ::open("/proc/self/status", O_RDONLY | O_CLOEXEC); });
  if (!file || ::read(file.get(), status.data(), status.size() - 1) <= 0) return SIZE_MAX;
  const auto field = [&](const char* name, int base) -> std::uint64_t {
    const char* found = std::strstr(status.data(), name);
    return found == nullptr ? 0 : std::strtoull(found + std::strlen(name), nullptr, base);
  };
  if ((field("\nCapEff:", 16) >> CAP_IPC_LOCK & 1) != 0) return SIZE_MAX;
  return limit.rlim_cur - std::min<std::uint64_t>(field("\nVmPin:", 10) * 1024, limit.rlim_cur);
}

}  // namespace librds::rdma
