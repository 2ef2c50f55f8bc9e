#include "transport/tcp/transport.hpp"

#include "transport/tcp/batcher.hpp"
#include "transport/tcp/listener.hpp"

namespace librds::tcp {
namespace {

class TcpTransport final : public Transport {
 public:
  TcpTransport(Context& context, std::shared_ptr<Network> network)
      : network_(std::move(network)), batcher_(*network_), budget_(context, *network_) {}

  Result<std::unique_ptr<Listener>> listen(Node& node) override {
    const Result<int> socket =
        network_->listen({node.address(), node.context().settings().tcp_port});
    if (!socket.ok()) return socket.status();
    auto listener =
        std::make_unique<TcpListener>(batcher_, budget_, node, Descriptor(*network_, *socket));
    if (Status status = listener->start(); !status.ok()) return status;
    return std::unique_ptr<Listener>(std::move(listener));
  }

  void finish_transmit() override { batcher_.write(); }

 private:
  std::shared_ptr<Network> network_;
  Batcher batcher_;
  SocketBudget budget_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Context& context, std::shared_ptr<Network> network) {
  return std::make_unique<TcpTransport>(context, std::move(network));
}

}  // namespace librds::tcp
