// The binding of a socket that no other process can hold yet, on a node of this process.
#include "rds/client/binding.hpp"
#include "rds/client/client.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

class HostedBinding final : public Binding, SocketObserver {
 public:
  HostedBinding(OpenSocket& owner, Socket& socket)
      : Binding(/*has_mailbox=*/false), owner_(owner), socket_(&socket) {
    port_ = socket_;
    socket.add_observer(*this);
    socket.label = {owner.options.connected.value_or(Endpoint{}), owner.inode()};
  }

  void retire() override {
    port_ = socket_ = nullptr;
    unlink();
  }

  void show_connected(const Endpoint& peer) override {
    if (socket_ != nullptr) socket_->label.connected = peer;
  }
  void request_acks() override {
    if (socket_ != nullptr) socket_->request_acks();
  }
  bool is_drained() const override { return socket_ == nullptr || socket_->is_drained(); }
  void close() override {
    if (std::exchange(port_, nullptr) != nullptr) socket_->close();
  }
  bool has_finished() const override { return socket_ == nullptr; }

 private:
  RDS_HOT void handle_socket_changed() override {
    const Readiness readiness = socket_->readiness();
    owner_.descriptor().raise(readiness,
                              std::exchange(arrivals_, socket_->arrivals()) != socket_->arrivals());
    owner_.notify(sleepers_to_wake(readiness.readable));
  }

  void handle_socket_gone() override {
    port_ = socket_ = nullptr;
    owner_.handle_node_gone();
  }

  OpenSocket& owner_;
  Socket* socket_;
  std::uint64_t arrivals_ = 0;
};

}  // namespace

Result<std::unique_ptr<Binding>> bind_here(OpenSocket& socket, const BindRequest& request) {
  Lane& lane = socket.client().lane();
  if (Status prepared = lane.prepare_to_host(); !prepared.ok()) return prepared;
  const StandardNumbersReserved reserved;
  const Result<Socket*> bound = lane.context().bind(request);
  if (!bound.ok()) return bound.status();
  try {
    return std::unique_ptr<Binding>(std::make_unique<HostedBinding>(socket, **bound));
  } catch (const std::bad_alloc&) {
    (*bound)->close();
    throw;
  }
}

}  // namespace librds
