// How many more descriptors the TCP transport may take from the process.
#pragma once

#include <cstddef>

#include "rds/base/types.hpp"

namespace librds::tcp {

class DescriptorRoom {
 public:
  // `sockets` is how many the transport has now. Counting takes system calls, so a recent count is
  // reused, corrected by the change in that figure.
  std::size_t count(Time now, std::size_t sockets);

 private:
  void recount();

  Time counted_at_;
  std::ptrdiff_t sockets_at_count_ = 0;
  std::ptrdiff_t limit_ = 0;
  std::ptrdiff_t free_ = 0;
  bool found_all_ = false;  // The count stops early when it has found plenty.
};

}  // namespace librds::tcp
