#include "rds/io/reactor.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "rds/base/allocation.hpp"

namespace librds {
namespace {

// Enough to make up for leaving the epoll set and joining it again.
constexpr unsigned kTimesAloneBeforeGuessing = 64;

}  // namespace

Status Watch::start(int fd, std::uint32_t events) {
  if (fd != fd_) stop();
  if (fd == fd_ && events == events_) return {};
  ++reactor_.version_;
  epoll_event event{events, {this}};
  const int operation = fd == fd_ && reactor_.guessed_ != this ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  if (::epoll_ctl(reactor_.descriptor(), operation, fd, &event) != 0) {
    return system_failure("cannot watch a descriptor");
  }
  if (reactor_.guessed_ == this) reactor_.guessed_ = nullptr;
  fd_ = fd;
  events_ = events;
  return {};
}

void Watch::stop() {
  if (fd_ < 0) return;
  ++reactor_.version_;
  ::epoll_ctl(reactor_.descriptor(), EPOLL_CTL_DEL, std::exchange(fd_, -1), nullptr);
  if (reactor_.guessed_ == this) reactor_.guessed_ = nullptr;
  if (reactor_.last_alone_ == this) reactor_.last_alone_ = nullptr;
  for (Reactor::Event& event : reactor_.fetched_) {
    if (event.watch == this) event.watch = nullptr;
  }
}

Status Reactor::open() {
  fetched_.reserve(kEventsPerRound + 1);
  epoll_ = open_descriptor([] { return ::epoll_create1(EPOLL_CLOEXEC); });
  return epoll_ ? Status() : system_failure("cannot create an epoll descriptor");
}

// This is a raw system call, because a preloaded wrapper may have replaced epoll_wait.
void Reactor::Sleep::run(std::chrono::milliseconds limit) {
  count_ = static_cast<int>(::syscall(SYS_epoll_pwait, epoll_, ready_.data(), kEventsPerRound,
                                      static_cast<int>(limit.count()), nullptr, 0));
}

void Reactor::adopt(const Sleep& sleep) {
  has_adopted_ = sleep.count_ >= 0 && sleep.version_ == version_;
  if (has_adopted_) fetch(std::span(sleep.ready_).first(sleep.count_));
}

void Reactor::fetch(std::span<const epoll_event> ready) {
  fetched_.clear();
  for (const epoll_event& event : ready) {
    fetched_.push_back({static_cast<Watch*>(event.data.ptr), event.events});
  }
}

bool Reactor::poll(unsigned retries) {
  ++version_;
  if (!std::exchange(has_adopted_, false)) {
    std::array<epoll_event, kEventsPerRound> ready;
    const int count = ::epoll_wait(epoll_.get(), ready.data(), kEventsPerRound, 0);
    if (count < 0 && (errno == EBADF || errno == EINVAL)) {
      was_closed_ = true;
      return false;
    }
    fetch(std::span(ready).first(std::max(count, 0)));
  }
  const bool had_events = !fetched_.empty();
  if (had_events) note_alone(fetched_.size() == 1 ? fetched_[0].watch : nullptr);
  bool worked = dispatch() || had_events;
  for (; !worked && guessed_ != nullptr && retries > 0; --retries) worked = dispatch();
  if (worked) finds_work_in_memory_ = !had_events && guessed_ == nullptr;
  return worked;
}

// Returns whether a source had work.
bool Reactor::dispatch() {
  if (guessed_ != nullptr) fetched_.push_back({guessed_, EPOLLIN});
  for (const Event& event : fetched_) {
    if (event.watch == nullptr) continue;
    had_shortage_ |= !try_allocating([&] {
      // The callback is copied, because the call may destroy the watch.
      const std::function<void(std::uint32_t)> callback = event.watch->callback_;
      callback(event.events);
    });
  }
  fetched_.clear();
  return poll_sources();
}

bool Reactor::poll_sources() {
  bool worked = false;
  for (PollSource& source : sources_) {
    had_shortage_ |= !try_allocating([&] { worked |= source.poll(); });
  }
  return worked;
}

void Reactor::note_alone(Watch* watch) {
  if (std::exchange(last_alone_, watch) != watch) times_alone_ = 0;
  if (watch == nullptr || ++times_alone_ < kTimesAloneBeforeGuessing) return;
  if (watch->allows_guesses_ && watch->events_ == EPOLLIN && end_guessing() &&
      ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, watch->fd_, nullptr) == 0) {
    guessed_ = watch;
  }
}

bool Reactor::end_guessing() {
  times_alone_ = 0;
  if (guessed_ == nullptr) return true;
  epoll_event event{guessed_->events_, {guessed_}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, guessed_->fd_, &event) != 0) return false;
  guessed_ = nullptr;
  return true;
}

bool Reactor::prepare_to_sleep() {
  bool may_sleep = end_guessing();
  for (PollSource& source : sources_) may_sleep &= source.prepare_to_sleep();
  return may_sleep;
}

}  // namespace librds
