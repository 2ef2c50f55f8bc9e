// Calls on the application's end are raw system calls: a preloaded wrapper would take that end for
// an RDS socket, and come back here.
#include "rds/mailbox/descriptor.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "rds/base/unix_name.hpp"

namespace librds {
namespace {

// A Unix socket is writable while it holds at most a quarter of its send buffer, which is set to
// the smallest that the kernel allows: 4,608 bytes.
constexpr std::array<char, 2048> kFiller{};

constexpr std::uint32_t kSeveralBytes = 2;

bool put(int fd, std::size_t size) {
  return ::syscall(SYS_sendto, fd, kFiller.data(), size, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0) >
         0;
}

bool take(int fd) {
  char byte = 0;
  return ::syscall(SYS_recvfrom, fd, &byte, 1, MSG_DONTWAIT, nullptr, nullptr) > 0;
}

}  // namespace

Result<Descriptor::Pair> Descriptor::open(int flags) {
  const StandardNumbersReserved reserved;
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0, ends.data()) != 0) {
    return system_failure("cannot create the socket's descriptors, of which it needs two");
  }
  UniqueFd their_end(ends[0]);
  UniqueFd our_end(ends[1]);
  if (!their_end || !our_end) return system_failure("cannot keep the socket's descriptors");
  const int smallest = 1;
  ::syscall(SYS_setsockopt, their_end.get(), SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest);
  return Pair{{std::move(our_end), std::make_shared<DescriptorState>()}, std::move(their_end)};
}

void Descriptor::move_state_to(std::shared_ptr<DescriptorState> state) {
  state->shows_readable = state_->shows_readable.load();
  state->shows_full = state_->shows_full.load();
  state->withholds_pollout = state_->withholds_pollout.load();
  use_state(std::move(state));
}

void Descriptor::use_state(std::shared_ptr<DescriptorState> state) {
  state->gives_every_edge |= state_->gives_every_edge;
  state->has_exact_pollout |= state_->has_exact_pollout;
  std::exchange(state_, std::move(state))->changes.notify();
}

void Descriptor::raise(const Readiness& of_port, bool has_arrivals) {
  const Readiness readiness = as_shown(of_port);
  if (has_arrivals && state_->gives_every_edge.load(std::memory_order_relaxed) != 0 &&
      readiness.readable) [[unlikely]] {
    put(our_end(), 1);
    state_->shows_readable = kSeveralBytes;
  } else if (wants_readable(readiness) && state_->receiver_is_waiting.load() == 0 &&
             state_->shows_readable.load() == 0 && state_->shows_readable.exchange(1) == 0 &&
             !put(our_end(), 1)) {
    state_->shows_readable = 0;
  }
  if (readiness.writable && state_->shows_full.load() != 0 && state_->shows_full.exchange(0) != 0) {
    take(our_end());
  }
}

void Descriptor::take_byte(int their_end) {
  // If there is no byte to take, another process has set the flag and is about to send it.
  if (state_->gives_every_edge == 0 && state_->shows_readable.load() != 0 && take(their_end)) {
    state_->shows_readable = 0;
  }
}

void Descriptor::put_filler(int their_end) {
  if (state_->shows_full.load() == 0 && put(their_end, kFiller.size())) state_->shows_full = 1;
}

[[gnu::noinline]] void Descriptor::lower(int their_end, const Readiness& readiness) {
  if (!wants_readable(readiness)) take_byte(their_end);
  if (!readiness.writable) put_filler(their_end);
}

int Descriptor::count_bytes(int their_end) {
  int bytes = 0;
  if (their_end < 0) return 0;
  state_->shows_readable = 0;
  return ::syscall(SYS_ioctl, their_end, SIOCINQ, &bytes) == 0 ? bytes : 0;
}

void Descriptor::leave_bytes(int their_end, int bytes, int wanted) {
  while (bytes > wanted && take(their_end)) --bytes;
  if (std::uint32_t none = 0; bytes > 0) state_->shows_readable.compare_exchange_strong(none, 1);
}

// Holders go on meanwhile, so a flag is written only if it is wrong.
void Descriptor::reread_state() {
  const auto bytes_in = [this](unsigned long queue) -> std::size_t {
    int bytes = 0;
    return ::syscall(SYS_ioctl, our_end(), queue, &bytes) == 0 ? bytes : 0;
  };
  std::uint32_t shown = state_->shows_readable.load();
  const std::uint32_t with_bytes = state_->gives_every_edge != 0 ? kSeveralBytes : 1;
  const std::uint32_t held = bytes_in(SIOCOUTQ) > 0 ? with_bytes : 0;
  if (held != shown) state_->shows_readable.compare_exchange_strong(shown, held);

  if (bytes_in(SIOCINQ) == 0) return;
  state_->shows_full = 1;
  // If the dead process was about to take a filler, a holder may have added a second.
  for (std::size_t fillers = bytes_in(SIOCINQ) / kFiller.size(); fillers > 1; --fillers) {
    take(our_end());
  }
}

void Descriptor::fail(int their_end) {
  // Closing a Unix socket that has unread data gives its peer an error.
  if (our_end_ && their_end >= 0) put(their_end, 1);
  our_end_.reset();
}

bool Descriptor::has_holders() const { return !has_hung_up(our_end()); }

bool has_hung_up(int our_end) {
  pollfd state{our_end, 0, 0};
  return ::poll(&state, 1, 0) == 1;
}

void Descriptor::set_name(std::string_view name) const {
  UnixName unix_name(name);
  [[maybe_unused]] const int bound = ::bind(our_end(), unix_name.get(), unix_name.length);
}

std::string Descriptor::name_at_other_end(int their_end) {
  UnixName name;
  return ::syscall(SYS_getpeername, their_end, name.get(), &name.length) == 0 ? name.text() : "";
}

Result<std::uint64_t> socket_inode(int fd) {
  struct stat file {};
  if (::fstat(fd, &file) != 0) return Status(EBADF, "the descriptor is not open");
  if (!S_ISSOCK(file.st_mode)) return Status(ENOTSOCK, "the descriptor is not a socket");
  return std::uint64_t{file.st_ino};
}

Blocking blocking_of(int fd) {
  const long flags = ::syscall(SYS_fcntl, fd, F_GETFL);
  return flags < 0 ? Blocking::kClosed : (flags & O_NONBLOCK) != 0 ? Blocking::kNo : Blocking::kYes;
}

}  // namespace librds
