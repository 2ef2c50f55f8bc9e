// An rdsd of the suite's own, which it kills between observations.
#pragma once

#include <sys/types.h>

#include <string>

namespace conformance {

class Daemon {
 public:
  explicit Daemon(std::string program) : program_(std::move(program)) { start(); }
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() { kill(); }

  // Returns once the next one is ready to host.
  void replace();
  int times_replaced() const { return times_replaced_; }

 private:
  void start();
  void kill();

  std::string program_;
  pid_t pid_ = -1;
  int output_ = -1;
  int times_replaced_ = 0;
};

}  // namespace conformance
