// A CM id on librdmacm.
//
// librdmacm is never given the queue pair, and the id moves it through its states instead. That way
// it can belong to our own context, and have our retry count and RNR timer from its first packet.
#pragma once

#include <rdma/rdma_cma.h>

#include "transport/rdma/fabric.hpp"
#include "transport/rdma/system_verbs.hpp"

namespace librds::rdma {

class SystemId final : public CmId {
 public:
  using Native = Owned<rdma_cm_id, rdma_destroy_id>;

  explicit SystemId(Native id) : id_(std::move(id)) { id_->context = this; }

  // librdmacm's context of the device that the id is bound to, or null.
  ibv_context* verbs() const { return id_->verbs; }
  Status bind(const Endpoint& local);

  Status listen(const Endpoint& local) override;
  Status resolve_address(const Address& local, const Endpoint& peer, Duration limit) override;
  Status set_service_type(std::uint8_t tos) override;
  Status resolve_route(Duration limit) override;
  Status copy_route(const CmId& resolved, std::uint8_t service_level) override;
  Route route() const override;

  Status prepare(QueuePair& queue_pair) override;
  Status connect(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) override;
  Status establish(QueuePair& queue_pair, std::uint8_t retry_count) override;
  Status accept(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) override;
  void reject(Bytes private_data) override;
  void notify_established() override;
  Status disconnect() override;

 private:
  bool is_roce() const;
  void shorten_ack_timeout();
  Status move_to(ibv_qp_state state, QueuePair& queue_pair, std::uint8_t retry_count);
  Status make_ready(QueuePair& queue_pair, std::uint8_t retry_count);

  Native id_;
};

}  // namespace librds::rdma
