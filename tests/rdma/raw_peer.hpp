// A peer that a test works by hand, straight on the fake fabric. It stands in for a kernel, and for
// one that breaks the rules.
#pragma once

#include "tests/rdma/cluster.hpp"
#include "transport/rdma/connect_data.hpp"

namespace librds::rdma {

class RawPeer final : public Driven {
 public:
  // It takes the place of a process that is not running, and listens.
  RawPeer(Cluster& cluster, Process& replaced);
  bool drive() override;

  // Waits for the next request, and leaves it unanswered.
  ConnectData await_request();
  void accept(std::uint16_t version);
  // Sends a request, and waits for the reply or the reject.
  Event request(const Address& peer, const ConnectData& data);
  void establish();
  // Destroys its id and forgets its events.
  void hang_up();
  // Makes way for the process.
  void leave();

  void send(Bytes bytes);
  void send(const wire::Header& header, Bytes payload = {});
  // With no greeting, as a kernel does.
  void send_map();
  bool has_seen(Event::Kind kind) const;

  // All the SENDs that it has received.
  std::vector<std::vector<std::byte>> received;

 private:
  Event await(std::initializer_list<Event::Kind> kinds);
  void make_queue_pair();
  void post_receive(std::size_t index);

  Cluster& cluster_;
  Address address_;
  std::vector<std::byte> memory_;
  std::size_t next_send_buffer_ = 0;
  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<MemoryRegion> region_;
  std::unique_ptr<CompletionQueue> completions_;
  std::unique_ptr<QueuePair> queue_pair_;
  std::unique_ptr<CmId> listener_;
  std::unique_ptr<CmId> id_;
  std::deque<Event> events_;
};

}  // namespace librds::rdma
