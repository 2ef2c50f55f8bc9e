#include "transport/loop/loop_transport.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "rds/core/node.hpp"
#include "transport/loop/frames_in_flight.hpp"

namespace librds {
namespace {

// Faults the pages in, as a device's registration does. Before Linux 5.14 there is no way to ask,
// which shows in the advice being refused even for no pages.
bool is_writable(MutableBytes memory) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(memory.data()) % ::getpagesize();
  std::byte* first_page = memory.data() - offset;
  return ::madvise(first_page, offset + memory.size(), MADV_POPULATE_WRITE) == 0 ||
         ::madvise(first_page, 0, MADV_POPULATE_WRITE) != 0;
}

std::uint64_t run_atomic(const Transfer& transfer, MutableBytes remote) {
  std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(remote.data()));
  if (transfer.kind == Transfer::Kind::kFetchAdd) return word.fetch_add(transfer.compare_or_add);
  std::uint64_t found = transfer.compare_or_add;
  word.compare_exchange_strong(found, transfer.swap);
  return found;
}

TransferStatus run_transfer(const Transfer& transfer, Node& owner) {
  std::optional<MutableBytes> remote =
      owner.regions().find(transfer.key, transfer.remote_address, transfer.size());
  if (!remote) return TransferStatus::kRemoteError;
  if (transfer.is_atomic()) {
    if (transfer.remote_address % sizeof(std::uint64_t) != 0) return TransferStatus::kOtherError;
    const std::uint64_t old_value = run_atomic(transfer, *remote);
    std::memcpy(transfer.local[0].data(), &old_value, sizeof old_value);
    return TransferStatus::kSuccess;
  }
  for (const MutableBytes piece : transfer.local) {
    if (transfer.kind == Transfer::Kind::kRead) {
      std::memmove(piece.data(), remote->data(), piece.size());
    } else {
      std::memmove(remote->data(), piece.data(), piece.size());
    }
    remote = remote->subspan(piece.size());
  }
  return TransferStatus::kSuccess;
}

class LoopLink final : public Link {
 public:
  LoopLink(LoopTransport& transport, Connection& connection)
      : transport_(transport),
        connection_(connection),
        arrival_timer_(connection.context().timers(), [this] { connection_.request_transmit(); }) {}
  ~LoopLink() override { break_other_end("the peer ended"); }

  void connect() override {
    Node* node = connection_.context().find_node(connection_.peer());
    if (node == nullptr) {
      return connection_.handle_link_down(
          "no socket of this process has bound that address, and RDS_TRANSPORT=loop reaches no "
          "other");
    }
    // As on a network, a link needs both directions to come up.
    if (faults().is_held || transport_.faults(connection_.peer(), address()).is_held) {
      return connection_.handle_link_down("rds_test_hold holds the connection");
    }
    const Result<Connection*> admitted =
        node->admit({address(), TransportKind::kLoop, connection_.key().tos});
    if (!admitted.ok()) {
      return connection_.handle_link_down(concat("the peer refuses: ", admitted.status().text()));
    }
    other_ = &static_cast<LoopLink&>((*admitted)->link());
    other_->other_ = this;
    connection_.handle_link_up();
    if (other_ != this) other_->connection_.handle_link_up();
  }

  LinkTraits traits() const override { return {}; }

  void disconnect() override { fail("the connection was dropped"); }

  void transmit() override {
    if (transport_.has_faults() || !in_flight_.empty()) [[unlikely]] {
      if (!transmit_with_faults()) return;
    } else {
      for (Frame frame; connection_.poll_frame(frame);) {
        if (!hand_over(frame)) return;
      }
    }
    // Acks cost nothing here, so without a fault the send buffer is free when the call returns.
    other_->connection_.volunteer_ack();
  }

 private:
  const Address& address() const { return connection_.node().address(); }
  LoopFaults faults() const { return transport_.faults(address(), connection_.peer()); }

  // Returns false if the link has failed.
  bool hand_over(const Frame& frame) {
    if (frame.transfer != nullptr) {
      const bool silent = frame.transfer->silent;
      const TransferStatus status = run_transfer(*frame.transfer, other_->connection_.node());
      connection_.handle_transfer_done(*frame.transfer, status);
      if (status != TransferStatus::kSuccess) {
        fail("an RDMA transfer had a bad key or range");
        return false;
      }
      if (silent) return true;
    }
    const Bytes payload = frame.message ? frame.message->payload() : Bytes();
    if (other_->connection_.handle_frame(frame.header, payload)) return true;
    fail("the receiver had no memory");
    return false;
  }

  // Returns false if the link is held or has failed.
  [[gnu::noinline]] bool transmit_with_faults() {
    const LoopFaults present = faults();
    if (present.is_held) return false;
    const Time now = connection_.context().now();
    for (Frame frame;;) {
      if (in_flight_.next_arrival(present) <= now) {
        if (!hand_over(in_flight_.take_next(present))) return false;
      } else if (in_flight_.has_room(present) && connection_.poll_frame(frame)) {
        in_flight_.add(frame, now);
      } else {
        break;
      }
    }
    if (!in_flight_.empty()) arrival_timer_.start(in_flight_.next_arrival(present) - now);
    return true;
  }

  void break_other_end(std::string_view reason) {
    in_flight_.clear();
    LoopLink* other = std::exchange(other_, nullptr);
    if (other == nullptr || other == this) return;
    other->other_ = nullptr;
    other->in_flight_.clear();
    other->connection_.handle_link_down(reason);
  }

  void fail(std::string_view reason) {
    break_other_end(reason);
    connection_.handle_link_down(reason);
  }

  LoopTransport& transport_;
  Connection& connection_;
  LoopLink* other_ = nullptr;
  FramesInFlight in_flight_;
  Timer arrival_timer_;
};

// Transfers find their memory in the node's own table, so a key is all that a region needs.
class LoopRegistration final : public Registration {
 public:
  explicit LoopRegistration(std::uint32_t key) : key_(key) {}
  std::uint32_t key() const override { return key_; }

 private:
  std::uint32_t key_;
};

class LoopListener final : public Listener {
 public:
  explicit LoopListener(LoopTransport& transport) : transport_(transport) {}

  std::unique_ptr<Link> make_link(Connection& connection) override {
    return std::make_unique<LoopLink>(transport_, connection);
  }

  Result<std::unique_ptr<Registration>> register_memory(MutableBytes memory,
                                                        std::uint32_t) override {
    if (!is_writable(memory)) return Status(EFAULT, "the region is not mapped writable");
    // Keys are odd, so never 0. They are far apart, so a slightly wrong key is no other region's.
    last_key_ += 0x102;
    return std::unique_ptr<Registration>(std::make_unique<LoopRegistration>(last_key_));
  }

 private:
  LoopTransport& transport_;
  std::uint32_t last_key_ = 1;
};

}  // namespace

Result<std::unique_ptr<Listener>> LoopTransport::listen(Node& node) {
  if (is_crashed(node.address())) {
    return Status(EHOSTDOWN,
                  concat(node.address(), " has crashed; rds_test_restart starts it again"));
  }
  if (context_.settings().transport == TransportMode::kLoop &&
      wake_connections_to(node.address())) {
    node.unbound_ports().start_holding();
  }
  return std::unique_ptr<Listener>(std::make_unique<LoopListener>(*this));
}

bool LoopTransport::wake_connections_to(const Address& address) {
  bool found = false;
  for (const auto& [local, node] : context_.nodes()) {
    const Node::Connections& connections = node->connections();
    for (auto next = connections.lower_bound({address, TransportKind::kLoop, 0});
         next != connections.end() && next->first.peer == address; ++next) {
      next->second->connect_soon();
      next->second->request_transmit();
      found = true;
    }
  }
  return found;
}

LoopFaults LoopTransport::faults(const Address& from, const Address& to) const {
  const auto found = faults_.find({from, to});
  return found != faults_.end() ? found->second : LoopFaults{};
}

void LoopTransport::set_faults(const Address& from, const Address& to, const LoopFaults& faults) {
  if (faults == this->faults(from, to)) return;
  if (faults == LoopFaults{}) {
    faults_.erase({from, to});
  } else {
    faults_[{from, to}] = faults;
  }
  if (faults.is_held) return;
  wake_connections_to(from);
  wake_connections_to(to);
}

void LoopTransport::set_crashed(const Address& address, bool crashed) {
  if (crashed) {
    crashed_.insert(address);
    context_.remove_node(address);
  } else {
    crashed_.erase(address);
  }
}

}  // namespace librds
