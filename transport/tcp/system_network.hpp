// The system's own TCP. Readiness comes from the reactor's epoll set; a batch goes through io_uring
// where there is a ring, and through one plain call after another where there is not.
#pragma once

#include <memory>
#include <vector>

#include "rds/core/context.hpp"
#include "transport/tcp/network.hpp"
#include "transport/tcp/uring.hpp"

namespace librds::tcp {

class SystemNetwork final : public Network {
 public:
  // The ring may be null.
  SystemNetwork(Context& context, Reactor& reactor, std::unique_ptr<BatchRing> ring)
      : context_(context), reactor_(reactor), ring_(std::move(ring)) {}

  Result<int> listen(const Endpoint& local) override;
  Result<int> connect(const Address& local, const Endpoint& remote) override;
  int connect_result(int socket) override;
  void run(std::span<Operation> operations) override;
  Status watch(int socket, Ready wanted, ReadyObserver& observer) override;
  void unwatch(int socket) override;
  void add(PollSource& source) override { reactor_.add(source); }
  void shutdown(int socket, Shutdown how) override;
  void reset_on_close(int socket) override;
  void close(int socket) override;
  Result<std::uint64_t> unacknowledged_bytes(int socket) override;
  PortPair ports(int socket) override;

 private:
  struct Slot {
    UniqueFd fd;
    std::unique_ptr<Watch> watch;
    ReadyObserver* observer = nullptr;
  };

  UniqueFd open_socket(const Address& local) const;
  int keep(UniqueFd fd);

  Context& context_;
  Reactor& reactor_;
  std::unique_ptr<BatchRing> ring_;
  std::vector<Slot> slots_;  // By descriptor.
};

}  // namespace librds::tcp
