// RDS over reliable-connected queue pairs, on any Fabric.
#pragma once

#include <memory>

#include "rds/core/context.hpp"
#include "rds/io/reactor.hpp"
#include "transport/rdma/fabric.hpp"
#include "transport/rdma/listener.hpp"

namespace librds::rdma {

// It is driven as a PollSource, by a reactor or directly.
class RdmaTransport final : public Transport, public PollSource {
 public:
  RdmaTransport(Context& context, std::unique_ptr<Fabric> fabric)
      : context_(context), fabric_(std::move(fabric)) {}

  Result<std::unique_ptr<Listener>> listen(Node& node) override;
  bool poll() override;
  bool prepare_to_sleep() override;

  // Listeners and attempts call these.
  Fabric& fabric() const { return *fabric_; }
  // An adapter lasts for as long as a listener holds it.
  Result<std::shared_ptr<Adapter>> open_adapter(const Address& address, const DeviceName& name);
  void handle_device_removal(Adapter& adapter, std::string_view words);

 private:
  bool handle_events();
  void dispatch(Event& event);

  Context& context_;
  std::unique_ptr<Fabric> fabric_;
  List<RdmaListener> listeners_;
  List<Adapter> adapters_;
};

}  // namespace librds::rdma
