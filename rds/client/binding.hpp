// A socket's hold on its port, in this process or in another.
#pragma once

#include <atomic>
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

  virtual bool has_host() const { return true; }
  virtual bool has_failed() const { return false; }
  // A socket on this process's own node needs no mailbox until another process can hold it.
  bool has_mailbox() const { return has_mailbox_; }
  // The socket has been given a mailbox, and with it another binding.
  virtual void retire() {}

  // These two keep out the other threads and processes that use a mailbox. They, and any call on
  // such a port, may release the lane's lock for a while.
  // `lock` gives up when it finds that the process which has the lock is stopped.
  [[nodiscard]] virtual bool lock() { return true; }
  virtual void unlock() {}
  // Whether this thread has such a lock or is taking it, so that a signal handler must not try.
  static inline thread_local constinit std::atomic<bool> is_locked_here = false;

  // Lets later calls on the descriptor try a Shortcut. It needs both locks. `may_spin` is set if
  // this call has had to wait.
  virtual void offer_shortcut(int /*fd*/, std::optional<bool> /*may_spin*/) {}

  virtual void show_connected(const Endpoint& peer) = 0;
  virtual void request_acks() = 0;
  virtual bool is_drained() const = 0;
  // The last holder of the descriptor has gone. The socket's signal tells when it has finished.
  virtual void close() = 0;
  virtual bool has_finished() const = 0;

 protected:
  // One with a mailbox learns later whether this process is its host.
  explicit Binding(bool has_mailbox) : is_hosted_here_(!has_mailbox), has_mailbox_(has_mailbox) {}

  Port* port_ = nullptr;
  bool is_hosted_here_;
  const bool has_mailbox_;
};

// Binds on a node of this process, which it starts if need be.
Result<std::unique_ptr<Binding>> bind_here(OpenSocket& socket, const BindRequest& request);

}  // namespace librds
