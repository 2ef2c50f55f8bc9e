// The CSV rows of --show-perfdata: a period's figures, then each counter's rate.
#pragma once

#include <vector>

#include "apps/common/rds_socket.hpp"
#include "apps/rds-stress/parameters.hpp"
#include "apps/rds-stress/period.hpp"

namespace librds::tools::stress {

class Perfdata {
 public:
  explicit Perfdata(const Parameters& parameters) : parameters_(parameters) {}

  // Prints the heading. The first row counts from now.
  void begin();
  void print_row(const Period& period);

 private:
  const Parameters& parameters_;
  RdsSocket socket_;
  std::vector<rds_info_counter> counters_;
};

}  // namespace librds::tools::stress
