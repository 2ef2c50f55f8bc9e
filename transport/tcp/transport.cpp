#include "transport/tcp/transport.hpp"

#include <cassert>

#include "transport/tcp/batcher.hpp"
#include "transport/tcp/listener.hpp"

namespace librds::tcp {
namespace {

class TcpTransport final : public Transport {
 public:
  TcpTransport(Context& context, std::shared_ptr<Network> network,
               std::unique_ptr<tls::Keyring> keyring)
      : network_(std::move(network)), batcher_(*network_), budget_(context, *network_) {
    if (keyring) security_ = std::make_unique<Security>(context, std::move(keyring));
  }

  Result<std::unique_ptr<Listener>> listen(Node& node) override {
    const Result<int> socket =
        network_->listen({node.address(), node.context().settings().tcp_port});
    if (!socket.ok()) return socket.status();
    auto listener = std::make_unique<TcpListener>(batcher_, budget_, security_.get(), node,
                                                  OwnedSocket(*network_, *socket));
    if (Status status = listener->start(); !status.ok()) return status;
    return std::unique_ptr<Listener>(std::move(listener));
  }

  void finish_transmit() override { batcher_.write(); }
  void leave_errands(bool leaves) override { batcher_.leave_errands(leaves); }
  bool has_errands() const override { return batcher_.has_errands(); }
  Errand* take_errand(std::uint8_t path) override { return batcher_.take_errand(path); }

  std::int64_t certificate_expiry() const override {
    return security_ ? security_->keyring().certificate_expiry().time_since_epoch().count() : 0;
  }

 private:
  std::shared_ptr<Network> network_;
  Batcher batcher_;
  SocketBudget budget_;
  std::unique_ptr<Security> security_;  // Null without TLS
};

}  // namespace

std::unique_ptr<Transport> make_transport(Context& context, std::shared_ptr<Network> network,
                                          std::unique_ptr<tls::Keyring> keyring) {
  assert(context.settings().uses_tls() == (keyring != nullptr));
  return std::make_unique<TcpTransport>(context, std::move(network), std::move(keyring));
}

}  // namespace librds::tcp
