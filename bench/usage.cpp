#include "bench/usage.hpp"

#include <unistd.h>

#include <atomic>
#include <ctime>
#include <fstream>

namespace librds::bench {
namespace {

// Not an atomic increment, which would slow down the systems that do allocate. Two threads can
// lose a count between them, but 0 stays exact.
std::atomic<std::uint64_t> allocation_count;

std::chrono::nanoseconds cpu_time(pid_t process) {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(process, &clock) == 0) ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Usage Usage::now(pid_t helper) {
  Usage usage{std::chrono::steady_clock::now(), cpu_time(0), allocation_count};
  if (helper != 0) usage.cpu += cpu_time(helper);
  return usage;
}

std::int64_t resident_bytes() {
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

}  // namespace librds::bench

// Every library of the process calls this malloc, operator new included.
extern "C" void* __libc_malloc(std::size_t size);  // NOLINT(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) void* malloc(std::size_t size) noexcept {
  auto& count = librds::bench::allocation_count;
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  return __libc_malloc(size);
}
