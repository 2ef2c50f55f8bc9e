// rds_poll. The system's poll works on the descriptors too; this one drives the lane while it
// waits, and reports exactly the kernel's events.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <boost/container/small_vector.hpp>

#include "rds/api/calls.hpp"
#include "rds/api/descriptor_wait.hpp"

namespace librds {
namespace {

constexpr std::size_t kUsualCount = 16;

short events_of(OpenSocket& socket, int fd, short wanted) {
  Port* port = socket.port();
  if (port == nullptr) {
    return socket.options.local ? POLLERR | POLLHUP | (wanted & (POLLIN | POLLRDNORM))
                                : wanted & (POLLOUT | POLLWRNORM);
  }
  const Readiness readiness = socket.descriptor().as_shown(port->readiness());
  int events = 0;
  if (readiness.readable || readiness.failed) events |= POLLIN | POLLRDNORM;
  const bool is_lifted = readiness.congestion_lifted || socket.congestion_hint.is_kept_for_poll();
  if (is_lifted) events |= POLLIN | POLLRDNORM | POLLWRBAND;
  if (readiness.writable) events |= POLLOUT | POLLWRNORM;
  events &= wanted;
  if (is_lifted && events != 0) socket.congestion_hint.handle_reported(*port);
  // The descriptor is brought up to date, because a leftover byte would end the next sleep at once.
  socket.descriptor().update(fd, *port);
  return static_cast<short>(readiness.failed ? events | POLLERR | POLLHUP : events);
}

class Poll {
 public:
  Poll(Library& library, std::span<pollfd> fds) : library_(library), fds_(fds) {}

  // The first use in a forked child is what attaches an inherited socket.
  void find_inherited() {
    for (const pollfd& entry : fds_) {
      if (library_.table().find(entry.fd) == nullptr && is_listed_descriptor(entry.fd)) {
        static_cast<void>(library_.identify(entry.fd));
      }
    }
  }

  // Fills in every revents, and returns how many are set.
  Result<int> look() {
    bool has_others = false;
    sleep_set_.assign(fds_.begin(), fds_.end());
    int ready = 0;
    for (std::size_t i = 0; i < fds_.size(); ++i) {
      const SocketRef socket = library_.table().find(fds_[i].fd);
      fds_[i].revents = 0;
      if (!socket) {
        has_others |= fds_[i].fd >= 0;
        continue;
      }
      Binding* binding = socket->binding();
      sleep_set_[i].fd = -1;
      // A stopped process has the mailbox's mutex, so no call on the socket would work now.
      if (binding != nullptr && !binding->lock()) continue;
      const bool is_open = library_.table().find(fds_[i].fd) == socket;
      fds_[i].revents = is_open ? events_of(*socket, fds_[i].fd, fds_[i].events) : short{POLLNVAL};
      if (binding != nullptr) binding->unlock();
      ready += fds_[i].revents != 0 ? 1 : 0;
    }
    if (!has_others) return ready;

    timespec no_time{};
    if (::syscall(SYS_ppoll, sleep_set_.data(), sleep_set_.size(), &no_time, nullptr, 0) < 0) {
      return system_failure("poll failed");
    }
    for (std::size_t i = 0; i < fds_.size(); ++i) {
      if (sleep_set_[i].fd < 0) continue;
      fds_[i].revents = sleep_set_[i].revents;
      ready += fds_[i].revents != 0 ? 1 : 0;
    }
    return ready;
  }

  std::span<pollfd> sleep_set() {
    sleep_set_.assign(fds_.begin(), fds_.end());
    for (pollfd& entry : sleep_set_) {
      if (library_.table().find(entry.fd) == nullptr) continue;
      // A Unix socket reports POLLWRBAND whenever it is writable.
      if ((entry.events & POLLWRBAND) != 0)
        entry.events = static_cast<short>(entry.events & ~POLLWRBAND);
    }
    sleep_set_.push_back({-1, 0, 0});
    return {sleep_set_.data(), sleep_set_.size()};
  }

 private:
  Library& library_;
  std::span<pollfd> fds_;
  boost::container::small_vector<pollfd, kUsualCount> sleep_set_;
};

}  // namespace

Result<int> poll_descriptors(std::span<pollfd> fds, const WaitLimits& limits) {
  if (rlimit files{}; fds.size() > kUsualCount && ::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
                      fds.size() > files.rlim_cur) {
    return Status(EINVAL, "there are more entries than the process may have descriptors");
  }
  if (fds.data() == nullptr && !fds.empty()) return kNullPointer;
  DescriptorWait wait;
  const Result<Library*> library = Library::get();
  if (!library.ok()) return library.status();
  Poll poll(**library, fds);
  poll.find_inherited();
  return wait.run((*library)->lane(), limits, [&] { return poll.look(); },
                  [&] { return poll.sleep_set(); });
}

}  // namespace librds
