// The least that an event loop is: an epoll set with one descriptor in it.
#pragma once

#include <sys/epoll.h>

#include <cerrno>

#include "apps/common/descriptor.hpp"
#include "apps/common/failure.hpp"

namespace librds::bench {

class EventLoop {
 public:
  using Wait = int (*)(int, epoll_event*, int, int);

  EventLoop(int descriptor, Wait wait) : set_(::epoll_create1(0)), wait_(wait) {
    epoll_event wanted{.events = EPOLLIN};
    if (::epoll_ctl(set_.get(), EPOLL_CTL_ADD, descriptor, &wanted) != 0) {
      tools::fail_system_call("cannot set up the event loop");
    }
  }

  void wait_until_readable() const {
    epoll_event ready{};
    if (wait_(set_.get(), &ready, 1, -1) < 0 && errno != EINTR) {
      tools::fail_system_call("cannot wait");
    }
  }

 private:
  tools::Descriptor set_;
  Wait wait_;
};

}  // namespace librds::bench
