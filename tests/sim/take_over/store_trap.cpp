#include "tests/sim/take_over/store_trap.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <set>

// The linker chooses these names.
extern "C" {
void* __real_mmap(void* start, size_t size, int access, int flags, int file, off_t offset);
int __real_munmap(void* start, size_t size);
int __real_fallocate(int file, int mode, off_t offset, off_t size);
long __real_syscall(long number, ...);

void* __wrap_mmap(void* start, size_t size, int access, int flags, int file, off_t offset) {
  void* mapped = __real_mmap(start, size, access, flags, file, offset);
  auto* trap = librds::sim::StoreTrap::running();
  if (trap != nullptr && mapped != MAP_FAILED && flags == MAP_SHARED &&
      (access & PROT_WRITE) != 0) {
    trap->add_mapping({static_cast<std::byte*>(mapped), size});
  }
  return mapped;
}

int __wrap_munmap(void* start, size_t size) {
  if (auto* trap = librds::sim::StoreTrap::running()) trap->remove_mapping(start);
  return __real_munmap(start, size);
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t size) {
  auto* trap = librds::sim::StoreTrap::running();
  if (trap == nullptr || trap->admit_write()) return __real_fallocate(file, mode, offset, size);
  errno = ENOMEM;
  return -1;
}

long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
  auto* trap = librds::sim::StoreTrap::running();
  if (trap == nullptr || (number != SYS_sendto && number != SYS_recvfrom) || trap->admit_write()) {
    return __real_syscall(number, a, b, c, d, e, f);
  }
  errno = EAGAIN;
  return -1;
}
}

namespace librds::sim {
namespace {

constexpr std::size_t kTrappedPageSize = 4096;

std::set<std::uintptr_t> storing_instructions;
std::set<std::uintptr_t> fatal_instructions;
struct sigaction earlier_fault_action;

#ifdef __x86_64__
std::uintptr_t instruction_in(void* context) {
  return static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
}

void set_single_step(void* context, bool is_on) {
  constexpr greg_t kTrapFlag = 1 << 8;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = is_on ? flags | kTrapFlag : flags & ~kTrapFlag;
}
#else
std::uintptr_t instruction_in(void* /*context*/) { return 0; }
void set_single_step(void* /*context*/, bool /*is_on*/) {}
#endif

void set_writable(MutableBytes bytes, bool is_writable) {
  ::mprotect(bytes.data(), bytes.size(), is_writable ? PROT_READ | PROT_WRITE : PROT_READ);
}

void make_page_private(std::byte* address) {
  std::byte* page = address - reinterpret_cast<std::uintptr_t>(address) % kTrappedPageSize;
  std::array<std::byte, kTrappedPageSize> copy;
  std::memcpy(copy.data(), page, copy.size());
  __real_mmap(page, copy.size(), PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0);
  std::memcpy(page, copy.data(), copy.size());
}

}  // namespace

StoreTrap::StoreTrap(std::function<void()> before_write, std::function<void()> on_death)
    : before_write_(std::move(before_write)), on_death_(std::move(on_death)) {
  static bool has_handlers = false;
  if (std::exchange(has_handlers, true)) return;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  action.sa_sigaction = handle_fault;
  ::sigaction(SIGSEGV, &action, &earlier_fault_action);
  action.sa_sigaction = handle_step;
  ::sigaction(SIGTRAP, &action, nullptr);
}

std::size_t StoreTrap::instructions_seen() { return storing_instructions.size(); }
std::size_t StoreTrap::instructions_killed_at() { return fatal_instructions.size(); }

void StoreTrap::set_state(State state) {
  const bool was_free = std::exchange(state_, state) == State::kFree;
  if (was_free == (state == State::kFree)) return;
  for (const MutableBytes mapping : mappings_) set_writable(mapping, !was_free);
}

void StoreTrap::arm(unsigned writes) {
  if (is_dead()) return;
  writes_left_ = writes;
  set_state(State::kArmed);
}

void StoreTrap::disarm() {
  if (is_armed()) set_state(State::kFree);
}

void StoreTrap::kill_now() {
  if (is_dead()) return;
  set_state(State::kDead);
  on_death_();
}

void StoreTrap::add_mapping(MutableBytes bytes) {
  mappings_.push_back(bytes);
  if (state_ != State::kFree) set_writable(bytes, false);
}

void StoreTrap::remove_mapping(const void* start) {
  std::erase_if(mappings_, [&](MutableBytes mapping) { return mapping.data() == start; });
}

bool StoreTrap::admit_write() {
  if (is_armed()) {
    const Scope others(nullptr);
    const int error = errno;
    before_write_();
    if (writes_left_-- == 0) kill_now();
    errno = error;
  }
  return !is_dead();
}

// The fault comes from a store to shared memory, and so never from inside the allocator.
void StoreTrap::handle_fault(int signal, siginfo_t* fault, void* context) {
  auto* address = static_cast<std::byte*>(fault->si_addr);
  StoreTrap* trap = running_;
  MutableBytes mapping;
  for (const MutableBytes known : trap != nullptr ? trap->mappings_ : std::span<MutableBytes>()) {
    if (address >= known.data() && address < known.data() + known.size()) mapping = known;
  }
  if (mapping.empty() || fault->si_code != SEGV_ACCERR) {
    // It is a real crash, and happens again when this returns.
    ::sigaction(signal, &earlier_fault_action, nullptr);
    return;
  }
  if (trap->is_dead()) return make_page_private(address);
  storing_instructions.insert(instruction_in(context));
  if (!trap->admit_write()) {
    fatal_instructions.insert(instruction_in(context));
    return make_page_private(address);
  }
  trap->opened_ = mapping;
  set_writable(mapping, true);
  set_single_step(context, true);
}

void StoreTrap::handle_step(int /*signal*/, siginfo_t* /*step*/, void* context) {
  set_single_step(context, false);
  if (running_ != nullptr) set_writable(running_->opened_, false);
}

}  // namespace librds::sim
