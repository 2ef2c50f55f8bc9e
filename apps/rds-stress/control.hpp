// The TCP connection that starts and ends a run. The active side sends the parameters; each side
// sends a byte once its tasks are bound; and closing it ends the run.
#pragma once

#include "apps/common/descriptor.hpp"
#include "apps/rds-stress/options.hpp"

namespace librds::tools::stress {

class Control {
 public:
  // Connects and sends the parameters.
  static Control call(const Options& options);
  // Accepts one connection, and completes the options with the parameters that it brings.
  static Control answer(Options& options);

  // Returns once both sides are ready.
  void exchange_go(Role role);
  // Readable once the other side has ended the run.
  int fd() const { return socket_.get(); }
  void close() { socket_ = {}; }

 private:
  explicit Control(Descriptor socket);

  void write(std::span<const std::byte> bytes, std::string_view what);
  void read(std::span<std::byte> bytes, std::string_view what);
  Parameters read_parameters(const Endpoint& local);
  void exchange_json();

  Descriptor socket_;
};

}  // namespace librds::tools::stress
