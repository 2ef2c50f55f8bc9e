// How transports learn of events. Every call, in both directions, holds the lane's lock, and may
// be made on an application's thread or on the background one.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "rds/base/list.hpp"
#include "rds/base/status.hpp"
#include "rds/base/types.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds {

class Reactor;

// Reports a descriptor's epoll events, level-triggered. No event arrives after `stop`, even one
// that was already fetched, so a reused descriptor number never gets its predecessor's.
class Watch : Pinned {
 public:
  // The callback may stop any watch, and destroy any, its own included.
  Watch(Reactor& reactor, std::function<void(std::uint32_t events)> callback)
      : reactor_(reactor), callback_(std::move(callback)) {}
  // Has to run before the descriptor is closed.
  ~Watch() { stop(); }

  // Starts watching, or changes the events.
  Status start(int fd, std::uint32_t events);
  void stop();
  // Lets the reactor report EPOLLIN without asking the system. A false one has to be harmless.
  void allow_guesses() { allows_guesses_ = true; }

 private:
  friend class Reactor;

  Reactor& reactor_;
  std::function<void(std::uint32_t)> callback_;
  int fd_ = -1;
  std::uint32_t events_ = 0;
  bool allows_guesses_ = false;
};

// Work that needs no system call to find, such as a completion queue, or that is best done once
// after all of a round's descriptor events. It leaves the reactor when it is destroyed.
class PollSource : Pinned, public ListHook<> {
 public:
  virtual ~PollSource() = default;

  // Does a bounded amount of work, and returns whether there was any.
  virtual bool poll() = 0;
  // The driver is about to sleep: sees to it that new work makes a watched descriptor ready.
  // Returns false if there is work already.
  virtual bool prepare_to_sleep() = 0;
};

class Reactor : Pinned {
 public:
  static constexpr int kEventsPerRound = 128;

  // A sleep that also fetches what is ready, so that the next round need not ask again. It is made
  // and handed to `adopt` under the lock, and `run` needs no lock.
  class Sleep : Pinned {
   public:
    explicit Sleep(const Reactor& reactor)
        : epoll_(reactor.descriptor()), version_(reactor.version_) {}
    void run(std::chrono::milliseconds limit);

   private:
    friend class Reactor;

    int epoll_;
    std::uint64_t version_;
    int count_ = -1;
    std::array<epoll_event, kEventsPerRound> ready_;
  };

  Status open();
  void add(PollSource& source) { sources_.push_back(source); }

  // Runs one round without waiting: the ready descriptors, then the sources. Returns whether
  // anything happened. If not, a stream that is being guessed at is tried `retries` more times.
  bool poll(unsigned retries = 0);
  // A round that leaves the descriptors out, and so makes no system call.
  bool poll_sources();
  // Whether the last work came from a source with no descriptor involved, as RDMA's does.
  bool finds_work_in_memory() const { return finds_work_in_memory_; }
  bool prepare_to_sleep();
  // The next `poll` uses the sleep's events, unless another thread may have outdated them.
  void adopt(const Sleep& sleep);
  // Whether a callback or a source has run out of memory since the last call. The others still had
  // their turns, and its event will be reported again.
  bool take_shortage() { return std::exchange(had_shortage_, false); }
  // Whether a round has found that the program has closed the epoll descriptor.
  bool was_closed() const { return was_closed_; }
  // Readable while a watched descriptor is ready. Waiting on it consumes nothing and needs no lock.
  int descriptor() const { return epoll_.get(); }

 private:
  friend class Watch;
  struct Event {
    Watch* watch;
    std::uint32_t events;
  };

  void fetch(std::span<const epoll_event> ready);
  bool dispatch();
  void note_alone(Watch* watch);
  bool end_guessing();

  UniqueFd epoll_;
  bool had_shortage_ = false;
  bool was_closed_ = false;
  bool finds_work_in_memory_ = false;
  bool has_adopted_ = false;
  std::uint64_t version_ = 0;  // Counts the rounds, and the changes to watches.
  // In a dialogue the next message comes where the last ones did. So a watch that has long been the
  // only one ready leaves the epoll set until the driver sleeps, and is told EPOLLIN in each round.
  // That saves the kernel's wake-up and a system call for each message.
  Watch* guessed_ = nullptr;
  Watch* last_alone_ = nullptr;
  unsigned times_alone_ = 0;
  std::vector<Event> fetched_;
  List<PollSource> sources_;
};

}  // namespace librds
