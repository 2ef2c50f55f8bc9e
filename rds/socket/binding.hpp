// A socket's hold on its port, in this process or in another.
#pragma once

#include <memory>

#include "rds/core/port.hpp"

namespace librds {

class OpenSocket;

class Binding : Pinned {
 public:
  virtual ~Binding() = default;

  // Null once the node has gone and nothing is left to read.
  Port* port() const { return port_; }
  bool is_hosted_here() const { return is_hosted_here_; }

  // Keep out the other threads and processes that use an attached port. They, and any call on such
  // a port, may release the engine's lock for a while.
  virtual void lock() {}
  virtual void unlock() {}

  virtual void show_connected(const Endpoint& peer) = 0;
  virtual void request_acks() = 0;
  virtual bool is_drained() const = 0;
  // The last holder of the descriptor has gone. The socket's signal tells when it has finished.
  virtual void close() = 0;
  virtual bool has_finished() const = 0;

 protected:
  explicit Binding(bool is_hosted_here) : is_hosted_here_(is_hosted_here) {}

  Port* port_ = nullptr;

 private:
  bool is_hosted_here_;
};

// Binds on a node of this process, which it starts if need be.
Result<std::unique_ptr<Binding>> bind_here(OpenSocket& socket, const BindRequest& request);

}  // namespace librds
