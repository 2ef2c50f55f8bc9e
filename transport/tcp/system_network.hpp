// The system's own TCP. Readiness comes from the reactor's epoll set; a batch goes through io_uring
// where there is a ring, and through one plain call after another where there is not.
#pragma once

#include <map>
#include <memory>

#include "rds/core/context.hpp"
#include "transport/tcp/descriptor_room.hpp"
#include "transport/tcp/network.hpp"
#include "transport/tcp/uring.hpp"

namespace librds::tcp {

class SystemNetwork final : public Network {
 public:
  // The ring may be null.
  SystemNetwork(Context& context, Reactor& reactor, std::unique_ptr<BatchRing> ring)
      : context_(context), reactor_(reactor), ring_(std::move(ring)) {}

  std::size_t room() override { return room_.count(context_.now(), slots_.size()); }
  Result<int> listen(const Endpoint& local) override;
  Result<int> connect(const Address& local, const Endpoint& remote) override;
  int connect_result(int socket) override;
  void run(std::span<Operation> operations) override;
  void run_without_lock(std::span<Operation> operations) override;
  Status watch(int socket, Ready wanted, ReadyObserver& observer) override;
  void unwatch(int socket) override;
  void add(PollSource& source) override { reactor_.add(source); }
  void shutdown(int socket, Shutdown how) override;
  void reset_on_close(int socket) override;
  void close(int socket) override;
  Result<std::uint64_t> unacknowledged_bytes(int socket) override;
  Progress progress(int socket) override;
  std::uint64_t sending_rate(int socket) override;
  void limit_unsent(int socket, std::uint32_t bytes) override;
  PortPair ports(int socket) override;

 private:
  struct Slot {
    explicit Slot(Reactor& reactor);

    UniqueFd fd;
    ReadyObserver* observer = nullptr;
    Watch watch;
  };
  using Slots = std::map<int, Slot>;  // By socket

  Result<UniqueFd> open_socket(const Address& local);
  Result<int> connect_from(const Endpoint& local, const Endpoint& remote);
  // Makes sure that `keep` can be called this many times. Returns false if there is no memory.
  bool reserve_slots(std::size_t count);
  int keep(UniqueFd fd);
  void run_accepts(std::span<Operation> operations);
  void carry_out(std::span<Operation> operations);

  Context& context_;
  Reactor& reactor_;
  std::unique_ptr<BatchRing> ring_;
  DescriptorRoom room_;
  Slots slots_;
  // A socket that has been accepted may hold a kernel's only copy of its messages, so it must not
  // be closed for lack of a slot. These are made beforehand.
  Slots spare_slots_;
};

}  // namespace librds::tcp
