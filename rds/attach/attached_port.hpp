// The client's side of an attached socket. Messages go through the rings; whatever needs the host's
// judgement is asked over the control connection.
#pragma once

#include <unordered_set>

#include "rds/attach/channel_layout.hpp"
#include "rds/attach/control_socket.hpp"
#include "rds/attach/shadows.hpp"
#include "rds/socket/open_socket.hpp"

namespace librds::attach {

class AttachedPort final : public Binding, Port {
 public:
  // `answer` is that to kBind or kAdopt.
  static Result<std::unique_ptr<Binding>> create(OpenSocket& owner, HostConnection connection,
                                                 const Answer& answer, bool is_first);

  void lock() override;
  void unlock() override;
  void show_connected(const Endpoint& peer) override;
  void request_acks() override;
  bool is_drained() const override;
  void close() override;
  bool has_finished() const override { return host_has_gone_; }

 private:
  AttachedPort(OpenSocket& owner, HostConnection&& connection, ChannelMemory memory,
               const Reply& reply);

  Endpoint local() const override { return local_; }
  TransportKind transport() const override { return transport_; }
  Status configure(const PortOptions& options) override;
  Readiness readiness() const override;
  bool take_congestion_lifted() override;

  Status send(const Outgoing& outgoing) override;
  Status cancel(const Endpoint& to) override;
  Result<Unacked> unacked(const Address& peer) override;

  bool peek(Incoming& first) override;
  void consume() override;
  Notices notices() override;
  std::size_t take_transfer_notices(std::span<TransferNotice> into) override;
  std::size_t take_zerocopy_cookies(std::span<std::uint32_t> into) override;
  std::uint64_t take_congestion_mask() override;

  Result<std::uint64_t> register_region(const RegionRequest& request) override;
  Status free_region(std::uint64_t cookie, bool invalidate) override;

  Result<Answer> ask(const Request& request);
  void wake_host_if_asleep();
  void handle_host_gone();
  bool ring_has_room(std::uint64_t size) const;
  bool is_known(const Address& peer);
  Status send_through_host(const Outgoing& outgoing);

  OpenSocket& owner_;
  HostConnection connection_;
  ChannelMemory memory_;
  ChannelPage& page_;
  Endpoint local_;
  TransportKind transport_;
  std::uint64_t session_;
  Watch host_watch_;
  bool host_has_gone_ = false;
  // The host has accepted a message for each of these, so it will not refuse the address.
  std::unordered_set<Address, AddressHash> known_peers_;
  Address last_known_peer_;
  std::uint64_t peeked_size_ = 0;
  Shadows shadows_;
};

}  // namespace librds::attach
