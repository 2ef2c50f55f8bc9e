// One process's time as a host: the library's own core, tenure and channels, without the control
// connections, in whose place the programs call it.
#pragma once

#include "rds/attach/control_socket.hpp"
#include "rds/host/channels.hpp"
#include "tests/sim/medium.hpp"
#include "tests/sim/take_over/store_trap.hpp"
#include "transport/loop/loop_transport.hpp"

namespace librds::sim {

// The RDS_TCP_PORT of this whole program. It keeps its abstract names apart from any other's.
std::uint16_t private_tcp_port();

class HostProcess : Pinned {
 public:
  // What a program brings. The descriptors stay its own.
  struct Visitor {
    std::uint16_t port = 0;
    std::uint64_t inode = 0;
    int hidden_end = -1;
  };

  HostProcess(World& world, Medium& medium, const Address& address,
              std::function<void()> before_write);
  ~HostProcess();

  StoreTrap& trap() { return trap_; }
  Counters& counters() { return context_.counters(); }
  const std::shared_ptr<attach::Deeds>& deeds() const { return tenure_->deeds(); }
  bool is_recovering() const { return tenure_->is_recovering(); }

  // Returns a descriptor of the new mailbox.
  UniqueFd bind(const Visitor& visitor, const PortOptions& options);
  // `deeds` may be null.
  Status rejoin(const Visitor& visitor, int mailbox, attach::Deeds* deeds);
  // Serves a kOpenRing from that socket. Gives the receiver's mailbox, and a new ring's id.
  Result<attach::Answer> open_ring(std::uint64_t sender, const attach::Request& request);
  // These two take effect at the next step.
  void wake(std::uint64_t inode) { to_wake_.push_back(inode); }
  void notice_hang_up() { has_hang_up_ = true; }

  // Returns whether anything happened.
  bool step();
  Time next_event();

 private:
  World& world_;
  Medium& medium_;
  const Address address_;
  const Time started_;
  StoreTrap trap_;
  Context context_;
  LoopTransport loop_{context_};
  std::unique_ptr<Attachment> attachment_;
  Reactor reactor_;
  std::optional<attach::Tenure> tenure_;
  attach::Channels channels_{context_, reactor_, [] {}};
  std::shared_ptr<attach::Account> account_ = std::make_shared<attach::Account>();
  std::vector<std::uint64_t> to_wake_;
  bool has_hang_up_ = false;
};

}  // namespace librds::sim
