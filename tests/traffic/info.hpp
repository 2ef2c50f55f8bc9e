#pragma once

namespace traffic {

// Prints the counters that are not 0 and, on librds, one line for each connection.
void print_info(int fd);

}  // namespace traffic
