// The interfaces of verbs.hpp, implemented on libibverbs.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <type_traits>

#include "rds/base/unique_fd.hpp"
#include "rds/io/reactor.hpp"
#include "transport/rdma/fabric.hpp"
#include "transport/rdma/locked_memory.hpp"
#include "transport/rdma/system_chain.hpp"

namespace librds::rdma {

// After a device's reset, libibverbs refuses with EIO to free what was on it, unless it is told to.
// Returns false if this version of it cannot be told.
bool allow_destroying_after_reset();

template <auto destroy>
struct Destroyer {
  void operator()(auto* object) const {
    if constexpr (!std::is_void_v<decltype(destroy(object))>) {
      if (destroy(object) != EIO || !allow_destroying_after_reset()) return;
    }
    destroy(object);
  }
};
template <typename Object, auto destroy>
using Owned = std::unique_ptr<Object, Destroyer<destroy>>;

Status make_nonblocking(int fd);
// The queue pair has to be one that a VerbsDevice made.
ibv_qp& native(QueuePair& queue_pair);

// A device opens a verbs context of its own. librdmacm's context is shared with the program, which
// may want that one's events for itself.
class VerbsDevice : public Device {
 public:
  explicit VerbsDevice(Reactor& reactor);
  Status open(ibv_device& device);

  const DeviceName& name() const override { return name_; }
  const Limits& limits() const override { return limits_; }
  std::size_t lockable_bytes() const override { return lockable_bytes_of_process(); }
  Result<std::unique_ptr<MemoryRegion>> register_memory(MutableBytes memory,
                                                        MemoryRegion::Access access,
                                                        std::uint32_t remote_address) override;
  Result<std::unique_ptr<CompletionQueue>> create_completion_queue(std::uint32_t size) override;
  Result<std::unique_ptr<SharedReceiveQueue>> create_shared_queue(std::uint32_t depth) override;
  Result<std::unique_ptr<QueuePair>> create_queue_pair(const QueuePair::Shape& shape) override;

  // These work like Fabric's functions of the same names. Events wait in the kernel until they are
  // asked for, so none needs memory here.
  bool has_events() const { return has_async_events_ || !loss_.empty(); }
  bool next_event(Event& event);
  void report_loss(std::string_view words);

 private:
  void read_completion_event();

  DeviceName name_;
  Text loss_;  // What has happened to the device, until that is reported
  bool has_async_events_ = false;
  Limits limits_;
  Chains chains_;
  Owned<ibv_context, ibv_close_device> context_;
  Owned<ibv_pd, ibv_dealloc_pd> domain_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  std::array<CloseOnFork, 3> marks_;
  Watch completion_watch_;
  Watch async_watch_;
};

}  // namespace librds::rdma
