#include "transport/tcp/descriptor_room.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "transport/tcp/network.hpp"

namespace librds::tcp {
namespace {

// The program keeps an eighth of its limit, up to this many.
constexpr std::ptrdiff_t kLargestReserve = 256;
// A program that has nearly used up its descriptors itself can still have a few peers.
constexpr std::ptrdiff_t kSocketsAlwaysAllowed = 16;
constexpr std::ptrdiff_t kEnoughFree = 2 * kLargestReserve;
constexpr std::chrono::milliseconds kCountLifetime{100};

}  // namespace

// The system does not say how many descriptors are open, but poll marks each number that is not.
void DescriptorRoom::recount() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  limit_ = static_cast<std::ptrdiff_t>(std::min<rlim_t>(files.rlim_cur, INT_MAX));
  free_ = 0;
  // The highest numbers are the last to be taken.
  std::ptrdiff_t end = limit_;
  for (std::array<pollfd, 128> numbers{}; end > 0 && free_ < kEnoughFree;) {
    const std::span some = std::span(numbers).first(std::min(end, std::ssize(numbers)));
    for (pollfd& entry : some) entry = {static_cast<int>(--end), 0, 0};
    timespec no_wait{};
    // This is a raw system call, because a preloaded wrapper may have replaced poll().
    const bool has_failed =
        ::syscall(SYS_ppoll, some.data(), some.size(), &no_wait, nullptr, 0) < 0;
    free_ += has_failed ? std::ssize(some) : std::ranges::count(some, POLLNVAL, &pollfd::revents);
  }
  found_all_ = end == 0;
}

std::size_t DescriptorRoom::count(Time now, std::size_t sockets) {
  const auto held = static_cast<std::ptrdiff_t>(sockets);
  const auto room = [&] {
    const std::ptrdiff_t reserve = std::clamp<std::ptrdiff_t>(
        held - kSocketsAlwaysAllowed, 0, std::min(limit_ / 8, kLargestReserve));
    return static_cast<std::size_t>(
        std::max<std::ptrdiff_t>(free_ - (held - sockets_at_count_) - reserve, 0));
  };
  if (now - counted_at_ >= kCountLifetime || (!found_all_ && room() <= kPlentyOfRoom)) {
    recount();
    counted_at_ = now;
    sockets_at_count_ = held;
  }
  return room();
}

}  // namespace librds::tcp
