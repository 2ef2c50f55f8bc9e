#include "transport/rdma/system_verbs.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "transport/rdma/soft_doorbell.hpp"

namespace librds::rdma {
namespace {

constexpr std::size_t kBatch = 64;
// A device does not say how much it can inline, except by refusing a queue pair or granting less.
constexpr std::array<std::uint32_t, 5> kInlineSizes{236, 128, 96, 64, 0};

// The failure of the call just made, which would have locked `size` more bytes, or an unknown few.
Status locking_failure(std::string_view what, std::size_t size = 0) {
  const int code = errno;
  rlimit limit{};
  // A limit of 0 gives EPERM.
  if ((code != ENOMEM && code != EPERM) || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return {code, concat(what, ": ", errno_text(code))};
  }
  return {
      ENOMEM,
      concat(what, ": the locked-memory limit of ", limit.rlim_cur / 1024, " KiB has no room",
             size > 0 ? concat(" for ", (size + 1023) / 1024, " KiB more") : Text(),
             "; librds needs 64 KiB at least and 8 MiB for full speed, besides the program's own "
             "regions, so raise it (ulimit -l, or LimitMEMLOCK in a systemd unit)")};
}

Completion::Outcome outcome_of_failure(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR: return Completion::Outcome::kFlushed;
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR: return Completion::Outcome::kRemoteAccess;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_LEN_ERR: return Completion::Outcome::kLocalAccess;
    default: return Completion::Outcome::kFailed;
  }
}

RDS_COLD void describe_failure(const ibv_wc& from, Completion& to) {
  const bool has_failed = from.status != IBV_WC_SUCCESS;
  to.outcome = outcome_of_failure(from.status);
  to.words = has_failed ? ibv_wc_status_str(from.status) : "the peer wrote with immediate data";
}

struct VerbsRegion final : MemoryRegion {
  LocalKey local_key() const override { return {region->lkey, origin}; }
  std::uint32_t remote_key() const override { return region->rkey; }

  Owned<ibv_mr, ibv_dereg_mr> region;
  std::uintptr_t origin = 0;
};

struct VerbsCompletionQueue final : CompletionQueue {
  std::size_t poll(std::span<Completion> into) override {
    std::array<ibv_wc, kBatch> found;
    const int count = ibv_poll_cq(queue.get(), std::min(into.size(), kBatch), found.data());
    if (count < 0) fail("a completion queue cannot be read");
    for (int index = 0; index < count; ++index) {
      const ibv_wc& from = found[index];
      into[index] = {from.wr_id, from.qp_num, from.byte_len};
      if (from.status != IBV_WC_SUCCESS || from.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        describe_failure(from, into[index]);
      }
    }
    return std::max(count, 0);
  }

  void arm() override {
    if (armed) return;
    // Any completion has to wake us, because unsolicited fragments could use up every buffer.
    armed = ibv_req_notify_cq(queue.get(), 0) == 0;
    if (!armed) fail("a completion queue cannot be armed");
  }

  Owned<ibv_cq, ibv_destroy_cq> queue;
  bool armed = false;
};

struct VerbsSharedQueue final : SharedReceiveQueue {
  Posted post_receives(std::span<const ReceiveRequest> requests) override {
    return chains->receives.post(requests, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
      return ibv_post_srq_recv(queue.get(), chain, refused);
    });
  }

  Chains* chains = nullptr;
  Owned<ibv_srq, ibv_destroy_srq> queue;
};

struct VerbsQueuePair final : QueuePair {
  std::uint32_t number() const override { return pair->qp_num; }
  std::uint32_t max_inline() const override { return granted.max_inline_data; }
  std::uint32_t send_depth() const override { return granted.max_send_wr; }

  Posted post_receives(std::span<const ReceiveRequest> requests) override {
    return chains->receives.post(requests, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
      return ibv_post_recv(pair.get(), chain, refused);
    });
  }

  Posted post_sends(std::span<const WorkRequest> requests) override {
    return chains->sends.post(requests, [&](ibv_send_wr* chain, ibv_send_wr** refused) {
      const int error = ibv_post_send(pair.get(), chain, refused);
      return error == EACCES && *refused == nullptr ? ring_soft_doorbell(*pair) : error;
    });
  }

  void stop() override {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
    ibv_modify_qp(pair.get(), &attributes, IBV_QP_STATE);
  }

  bool is_stopped() const override {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr shape{};
    return ibv_query_qp(pair.get(), &attributes, IBV_QP_STATE, &shape) == 0 &&
           attributes.qp_state == IBV_QPS_ERR;
  }

  Chains* chains = nullptr;
  Owned<ibv_qp, ibv_destroy_qp> pair;
  ibv_qp_cap granted{};
};

}  // namespace

// RDMAV_ALLOW_DISASSOC_DESTROY sets this flag, but is read only once, and the environment is not
// ours.
bool allow_destroying_after_reset() {
  auto* flag = static_cast<bool*>(::dlsym(RTLD_DEFAULT, "verbs_allow_disassociate_destroy"));
  if (flag != nullptr) *flag = true;
  return flag != nullptr;
}

Status make_nonblocking(int fd) {
  const int flags = ::fcntl(fd, F_GETFL);
  if (flags >= 0 && ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0) return {};
  return system_failure("cannot make an RDMA descriptor non-blocking");
}

ibv_qp& native(QueuePair& queue_pair) { return *static_cast<VerbsQueuePair&>(queue_pair).pair; }

VerbsDevice::VerbsDevice(Reactor& reactor)
    : completion_watch_(reactor, [this](std::uint32_t) { read_completion_event(); }),
      async_watch_(reactor, [this](std::uint32_t) { has_async_events_ = true; }) {}

Status VerbsDevice::open(ibv_device& device) {
  name_ = ibv_get_device_name(&device);
  const Text failure = concat("cannot open the RDMA device ", name_);
  const StandardNumbersReserved reserved;
  context_.reset(ibv_open_device(&device));
  if (context_) domain_.reset(ibv_alloc_pd(context_.get()));
  if (domain_) channel_.reset(ibv_create_comp_channel(context_.get()));
  if (!channel_) return locking_failure(failure);
  marks_ = {CloseOnFork(context_->cmd_fd), CloseOnFork(context_->async_fd),
            CloseOnFork(channel_->fd)};

  ibv_device_attr has{};
  if (const int error = ibv_query_device(context_.get(), &has); error != 0) {
    return {error, concat(failure, ": ", errno_text(error))};
  }
  limits_ = {static_cast<std::uint32_t>(has.max_qp_wr),
             static_cast<std::uint32_t>(has.max_srq > 0 ? has.max_srq_wr : 0),
             static_cast<std::uint32_t>(has.max_cqe), has.atomic_cap != IBV_ATOMIC_NONE};

  Status status = make_nonblocking(channel_->fd);
  if (status.ok()) status = make_nonblocking(context_->async_fd);
  if (status.ok()) status = completion_watch_.start(channel_->fd, EPOLLIN);
  if (status.ok()) status = async_watch_.start(context_->async_fd, EPOLLIN);
  return status;
}

Result<std::unique_ptr<MemoryRegion>> VerbsDevice::register_memory(MutableBytes memory,
                                                                   MemoryRegion::Access access,
                                                                   std::uint32_t remote_address) {
  unsigned flags = access == MemoryRegion::Access::kLocalRead ? 0 : IBV_ACCESS_LOCAL_WRITE;
  std::uint64_t address = reinterpret_cast<std::uintptr_t>(memory.data());
  if (access == MemoryRegion::Access::kRemote) {
    flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    if (limits_.has_atomics) flags |= IBV_ACCESS_REMOTE_ATOMIC;
    // A cookie has only 32 bits for the address, so peers cannot use the real pointer.
    address = remote_address;
  }
  auto made = std::make_unique<VerbsRegion>();
  made->origin = reinterpret_cast<std::uintptr_t>(memory.data()) - address;
  made->region.reset(ibv_reg_mr_iova2(domain_.get(), memory.data(), memory.size(), address, flags));
  if (!made->region) return locking_failure("cannot register memory for RDMA", memory.size());
  return {std::move(made)};
}

Result<std::unique_ptr<CompletionQueue>> VerbsDevice::create_completion_queue(std::uint32_t size) {
  auto made = std::make_unique<VerbsCompletionQueue>();
  made->queue.reset(ibv_create_cq(context_.get(), size, made.get(), channel_.get(), 0));
  if (!made->queue) return locking_failure("cannot create a completion queue");
  return {std::move(made)};
}

Result<std::unique_ptr<SharedReceiveQueue>> VerbsDevice::create_shared_queue(std::uint32_t depth) {
  auto made = std::make_unique<VerbsSharedQueue>();
  made->chains = &chains_;
  ibv_srq_init_attr attributes{.srq_context = made.get(), .attr = {.max_wr = depth, .max_sge = 1}};
  made->queue.reset(ibv_create_srq(domain_.get(), &attributes));
  if (!made->queue) return locking_failure("cannot create a shared receive queue");
  if (attributes.attr.max_wr < depth)
    return Status(EINVAL, "the shared receive queue is too short");
  return {std::move(made)};
}

Result<std::unique_ptr<QueuePair>> VerbsDevice::create_queue_pair(const QueuePair::Shape& shape) {
  ibv_cq* completions = static_cast<VerbsCompletionQueue*>(shape.completions)->queue.get();
  const auto* shared = static_cast<VerbsSharedQueue*>(shape.shared_receives);
  auto made = std::make_unique<VerbsQueuePair>();
  made->chains = &chains_;
  for (const std::uint32_t inline_size : kInlineSizes) {
    ibv_qp_init_attr attributes{.send_cq = completions,
                                .recv_cq = completions,
                                .srq = shared != nullptr ? shared->queue.get() : nullptr,
                                .cap = {.max_send_wr = shape.send_depth,
                                        .max_recv_wr = shared != nullptr ? 0 : shape.receive_depth,
                                        .max_send_sge = 1,
                                        .max_recv_sge = shared != nullptr ? 0U : 1U,
                                        .max_inline_data = inline_size},
                                .qp_type = IBV_QPT_RC};
    made->pair.reset(ibv_create_qp(domain_.get(), &attributes));
    made->granted = attributes.cap;
    if (made->pair) return {std::move(made)};
  }
  return locking_failure("cannot create a queue pair");
}

void VerbsDevice::report_loss(std::string_view words) {
  if (loss_.empty()) loss_ = words;
}

void VerbsDevice::read_completion_event() {
  ibv_cq* queue = nullptr;
  void* owner = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &owner) != 0) {
    if (errno != EAGAIN && errno != EINTR) report_loss("was removed");
    return;
  }
  ibv_ack_cq_events(queue, 1);
  auto& woken = *static_cast<VerbsCompletionQueue*>(owner);
  woken.armed = false;
  woken.wake();
}

bool VerbsDevice::next_event(Event& event) {
  if (!loss_.empty()) {
    event = {
        .kind = Event::Kind::kDeviceRemoval, .device = this, .words = std::exchange(loss_, {})};
    return true;
  }
  if (!std::exchange(has_async_events_, false)) return false;
  ibv_async_event from{};
  if (ibv_get_async_event(context_.get(), &from) != 0) {
    if (errno != EAGAIN && errno != EINTR) report_loss("was removed");
    return false;
  }
  const char* words = ibv_event_type_str(from.event_type);
  bool matters = false;
  switch (from.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_PATH_MIG_ERR:
      matters = true;
      event = {.kind = Event::Kind::kQueuePairError,
               .device = this,
               .queue_pair = from.element.qp->qp_num,
               .words = concat(words)};
      break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_GID_CHANGE:
      matters = true;
      event = {.kind = Event::Kind::kAddressChange};
      break;
    case IBV_EVENT_CQ_ERR:
      static_cast<VerbsCompletionQueue*>(from.element.cq->cq_context)->fail(words);
      break;
    case IBV_EVENT_SRQ_ERR:
      static_cast<VerbsSharedQueue*>(from.element.srq->srq_context)->fail(words);
      break;
    case IBV_EVENT_DEVICE_FATAL: report_loss(concat("failed: ", words)); break;
    default: break;
  }
  ibv_ack_async_event(&from);
  return matters;
}

}  // namespace librds::rdma
