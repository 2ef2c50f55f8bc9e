// A faulty network in memory, with the real transport that runs on it.
#pragma once

#include <memory>

#include "rds/core/context.hpp"
#include "tests/sim/world.hpp"

namespace librds::sim {

// One process's transport and its share of the network. It outlives the process's nodes.
class Attachment : Pinned {
 public:
  virtual ~Attachment() = default;

  // Returns whether anything happened.
  virtual bool poll() = 0;
  // False if there is work already.
  virtual bool prepare_to_sleep() { return true; }
  // Long after the last fault, nothing is held for links that have ended.
  virtual void check_at_rest(std::size_t connections) const = 0;
  // Destroys the transport, and checks that it has given everything back.
  virtual void release() = 0;
};

class Medium : Pinned {
 public:
  virtual ~Medium() = default;

  virtual std::unique_ptr<Attachment> attach(Context& context, const Address& address) = 0;
  // Brings the network to the world's time.
  virtual void advance() = 0;
  virtual Time next_event() const = 0;

  virtual void partition(const Address& a, const Address& b, bool is_apart) = 0;
  // The host loses power, so that its peers are told nothing.
  virtual void vanish(const Address& address) = 0;
  // One of the faults of this kind of network, at `a` or between the two.
  virtual void inject_fault(const Address& a, const Address& b) = 0;
  // Ends every lasting fault but the partitions.
  virtual void heal() = 0;
  // While it is set, nothing is sent. Only TCP can do that.
  virtual void set_muted(bool /*is_muted*/) {}
  // From now on a link that ends is heard of again as late as can be.
  virtual void delay_last_words() {}
};

std::unique_ptr<Medium> make_tcp_medium(World& world);
std::unique_ptr<Medium> make_rdma_medium(World& world);

}  // namespace librds::sim
