// A CM id on librdmacm.
//
// librdmacm is never given the queue pair, and the id moves it through its states instead. That way
// it can belong to our own context, and have our retry count and RNR timer from its first packet.
#pragma once

#include <optional>

#include "transport/rdma/fabric.hpp"
#include "transport/rdma/system_channel.hpp"

namespace librds::rdma {

class SystemId final : public CmId, public ListHook<> {
 public:
  // Takes a request's id. Without one, call `create`.
  explicit SystemId(CmChannel& channel, rdma_cm_id* request = nullptr);
  ~SystemId() override;
  Status create();

  // Returns false if it was listening and no longer is. Then `take_deafness` is true, once.
  bool move_to(rdma_event_channel& channel);
  bool take_deafness() { return std::exchange(is_deaf_, false); }

  // librdmacm's context of the device that the id is bound to, or null.
  ibv_context* verbs() const { return id_->verbs; }
  std::uint8_t port_number() const { return id_->port_num; }
  Status bind(const Endpoint& local);

  Status listen(const Endpoint& local) override;
  Status resolve_address(const Address& local, const Endpoint& peer, Duration limit) override;
  Status set_service_type(std::uint8_t tos) override;
  void set_ack_timeout(Duration timeout) override;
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
  Status run(const char* failure, auto command);
  bool is_roce() const;
  Status advance(ibv_qp_state state, QueuePair& queue_pair, std::uint8_t retry_count);
  Status make_ready(QueuePair& queue_pair, std::uint8_t retry_count);

  CmChannel& channel_;
  rdma_cm_id* id_;
  std::optional<Endpoint> listens_on_;
  bool is_deaf_ = false;
};

}  // namespace librds::rdma
