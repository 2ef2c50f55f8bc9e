// One node of the core on a virtual clock. The test plays its peers and their links, and all that
// the node does to a link is logged as one line of text.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds::test {

inline Address peer_address(unsigned number) {
  return Address::from(in_addr{htonl(0x0a000000 + number)});
}

inline const Address kLocal = peer_address(1);
inline const Address kPeer = peer_address(2);
inline constexpr std::uint16_t kLocalPort = 4000;
inline constexpr std::uint16_t kPeerPort = 5000;
inline constexpr std::uint32_t kAllFeatures = ~0U;

class Rig;

class ScriptedLink final : public Link {
 public:
  ScriptedLink(Rig& rig, Connection& connection) : rig_(rig), connection_(connection) {}

  void connect() override;
  void disconnect() override;
  void transmit() override;
  bool pause_receiving(bool paused) override;
  std::uint64_t sequence_reached_peer() override { return reached_peer; }
  LinkTraits traits() const override;

  void fail();

  std::size_t room = SIZE_MAX;  // In frames
  bool opens = true;
  bool can_pause = false;
  bool is_paused = false;
  bool refuses_connects = false;
  bool runs_out_of_memory = false;  // At the next frame, which is lost
  std::uint64_t reached_peer = 0;
  std::uint32_t frames_from_peer = 0;
  Frame last_frame;
  std::vector<const Transfer*> transfers;

 private:
  Rig& rig_;
  Connection& connection_;
};

// Every call that acts ends with a flush. The wall clock starts at 0, so a connection that is made
// before any time has passed numbers its messages from 1.
class Rig : Transport {
 public:
  Rig();
  ~Rig() override;

  void start(TransportKind kind = TransportKind::kRdma);
  Context& context() { return *context_; }
  Node& node() { return *context_->find_node(kLocal); }
  const Counters& counters() { return context_->counters(); }
  Connection& connection(const Address& peer = kPeer);
  ScriptedLink& link(const Address& peer = kPeer);
  void flush() { context_->flush(); }
  void advance(Duration time);

  Socket& bind(std::uint16_t port = kLocalPort, const PortOptions& options = {});
  // Returns the errno, or 0.
  int send(Socket& socket, Outgoing outgoing, Bytes payload);
  int send(Socket& socket, std::size_t size = 1, std::uint16_t port = kPeerPort,
           const Address& peer = kPeer);
  void close(Socket& socket);
  // Empties the socket: the datagrams' texts, and "up", "down" or "restarted", joined by spaces.
  std::string read_all(Socket& socket);

  // Brings the link up and hands in the peer's map. Without a greeting the peer is a kernel.
  void open(const std::optional<wire::Greeting>& greeting, const Address& peer = kPeer);
  void open_to_librds(std::uint64_t incarnation = 1, const Address& peer = kPeer) {
    open(wire::Greeting{kAllFeatures, incarnation}, peer);
  }
  void open_to_kernel() { open(std::nullopt); }
  void break_link(const Address& peer = kPeer);
  // Like `receive`, but without the flush.
  bool hand_in(wire::Header header, std::string_view text = {}, const Address& peer = kPeer);
  bool receive(wire::Header header, std::string_view text = {}, const Address& peer = kPeer);
  bool receive_data(std::uint64_t sequence, std::string_view text, std::uint8_t flags = 0);
  void receive_ack(std::uint64_t ack) { receive({.ack = ack}); }
  void receive_map(std::initializer_list<std::uint16_t> congested_ports);

  // Each returns the lines since its last call, joined by " | ".
  std::string wire() { return std::exchange(wire_, {}); }
  std::string warnings() { return std::exchange(warnings_, {}); }
  void note(std::string_view line);

  Settings settings;  // Read by `start`
  std::set<std::uint32_t> registered_keys;
  bool has_paths = false;  // Whether the links offer further paths
  std::size_t device_regions = SIZE_MAX;

 private:
  Result<std::unique_ptr<Listener>> listen(Node& node) override;

  TransportKind kind_ = TransportKind::kRdma;
  std::string wire_;
  std::string warnings_;
  std::unique_ptr<Context> context_;
};

}  // namespace librds::test
