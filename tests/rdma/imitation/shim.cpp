// Preloaded in the lab, this makes Soft-RoCE behave as the profile that $IMITATE names. It sits
// below librds and librdmacm, and above libibverbs. A misuse that the real device would punish
// later, or silently, ends the process.
//
// It takes no lock, because librds makes all its verbs calls under one.
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tests/rdma/imitation/profiles.hpp"

// The definition that this file hides.
#define REAL(function) (reinterpret_cast<decltype(&(function))>(::dlsym(RTLD_NEXT, #function)))

namespace imitation {
namespace {

constexpr int kFaults = 3;
constexpr int kPostsBeforeFault = 40;
constexpr std::size_t kPage = 4096;

[[noreturn]] void complain(const char* words) {
  std::fprintf(stderr, "imitation: %s\n", words);
  std::abort();
}

const Profile& profile() {
  static const Profile* const chosen = [] {
    const char* name = std::getenv("IMITATE");
    const auto* found = std::ranges::find(kProfiles, name != nullptr ? name : "", &Profile::name);
    if (found == kProfiles.end()) complain("IMITATE names no profile");
    return found;
  }();
  return *chosen;
}

struct HeldSend {
  ibv_qp* pair;
  ibv_send_wr request;
  ibv_sge entry;
};

struct Object {
  ibv_mr* charge = nullptr;  // Pins as much memory as the real device's queue would.
  std::uint32_t max_inline = 0;
};

struct Context {
  ibv_context_ops real{};
  std::map<void*, Object> objects;
  int regions = 0;
  ibv_pd* domain = nullptr;
  std::vector<HeldSend> held;

  // With faults, the context's async_fd is an epoll set of these two.
  int real_events = -1;
  int own_events = -1;
  std::optional<ibv_async_event> due_event;
  bool owes_ack = false;
  int posts = 0;
  bool is_reset = false;
};

// Never destroyed, because librds closes its devices in an exit handler.
auto& contexts = *new std::map<ibv_context*, Context>;
int faults = 0;
unsigned registrations = 0;
bool fork_is_prepared = false;

template <typename Made>
Made* refuse(int code) {
  errno = code;
  return nullptr;
}

// libibverbs reads events from async_fd, and names it to the kernel with each new queue.
auto with_real_events(ibv_context& verbs, auto call) {
  const int real = contexts.at(&verbs).real_events;
  const int shown = std::exchange(verbs.async_fd, real >= 0 ? real : verbs.async_fd);
  const auto result = call();
  verbs.async_fd = shown;
  return result;
}

// ---- Objects, and the memory that they lock ----

void release(ibv_mr* charge) {
  if (charge == nullptr) return;
  const auto [start, size] = std::pair(charge->addr, charge->length);
  REAL(ibv_dereg_mr)(charge);
  ::munmap(start, size);
}

// Runs `make`, if the device is alive and the locked-memory limit has room for `queue_bytes`.
template <typename Made>
Made* create(ibv_context* verbs, std::size_t queue_bytes, auto make) {
  Context& context = contexts.at(verbs);
  if (context.is_reset) return refuse<Made>(EIO);
  if (!profile().copies_on_fork && !fork_is_prepared) {
    complain("memory was pinned before ibv_fork_init, so a fork would part it from the device");
  }
  Object object;
  if (profile().locks_queues && queue_bytes > 0) {
    // The page more is the doorbell's.
    const std::size_t size = std::max(std::bit_ceil(queue_bytes), kPage) + kPage;
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    object.charge = REAL(ibv_reg_mr_iova2)(context.domain, start, size, 0, IBV_ACCESS_LOCAL_WRITE);
    if (object.charge == nullptr) {
      ::munmap(start, size);
      return refuse<Made>(ENOMEM);
    }
  }
  Made* made = with_real_events(*verbs, make);
  if (made == nullptr) {
    const int code = errno;
    release(object.charge);
    return refuse<Made>(code);
  }
  context.objects[made] = object;
  return made;
}

template <typename Made>
int destroy(Made* made, int (*real)(Made*)) {
  Context& context = contexts.at(made->context);
  const auto* is_allowed =
      static_cast<bool*>(::dlsym(RTLD_DEFAULT, "verbs_allow_disassociate_destroy"));
  if (context.is_reset && !*is_allowed) return EIO;
  const auto object = context.objects.extract(made);
  if (object) release(object.mapped().charge);
  return real(made);
}

// An mlx5 request has 192 bytes besides its inline data or its scatter entry.
std::size_t send_queue_bytes(const ibv_qp_cap& cap) {
  const std::size_t data = std::max<std::size_t>(cap.max_inline_data + 4, 16);
  return cap.max_send_wr * ((192 + data + 63) / 64 * 64);
}

// ---- The data path ----

void raise_fault(Context& context, ibv_qp& pair) {
  if (profile().fault == Fault::kNone || faults == kFaults || ++context.posts < kPostsBeforeFault) {
    return;
  }
  context.posts = 0;
  context.is_reset = profile().fault == Fault::kReset;
  ++faults;
  ibv_async_event& event = context.due_event.emplace();
  if (context.is_reset) {
    event.event_type = IBV_EVENT_DEVICE_FATAL;
  } else if (faults % 2 == 0 && pair.srq != nullptr) {
    event = {{.srq = pair.srq}, IBV_EVENT_SRQ_ERR};
  } else {
    event = {{.cq = pair.send_cq}, IBV_EVENT_CQ_ERR};
  }
  std::fprintf(stderr, "imitation: raised %s\n", ibv_event_type_str(event.event_type));
  ::eventfd_write(context.own_events, 1);
}

void post_held(Context& context) {
  for (HeldSend& send : std::exchange(context.held, {})) {
    send.request.next = nullptr;
    send.request.sg_list = &send.entry;
    send.request.send_flags &= ~IBV_SEND_INLINE;
    ibv_send_wr* refused = nullptr;
    context.real.post_send(send.pair, &send.request, &refused);
    if (refused != nullptr) complain("a send queue overflowed");
  }
}

int post_send(ibv_qp* pair, ibv_send_wr* chain, ibv_send_wr** refused) {
  Context& context = contexts.at(pair->context);
  *refused = chain;
  if (context.is_reset) return EIO;
  for (ibv_send_wr* request = chain; request != nullptr; request = request->next) {
    const ibv_sge entry = request->num_sge > 0 ? *request->sg_list : ibv_sge{};
    if (profile().sends_by_reference) {
      context.held.push_back({pair, *request, entry});
    } else if ((request->send_flags & IBV_SEND_INLINE) != 0 &&
               entry.length > context.objects.at(pair).max_inline) {
      return EINVAL;
    }
  }
  *refused = nullptr;
  raise_fault(context, *pair);
  return profile().sends_by_reference ? 0 : context.real.post_send(pair, chain, refused);
}

// librds polls soon after it has posted, which is the latest that a held send can leave.
int poll_cq(ibv_cq* queue, int most, ibv_wc* into) {
  Context& context = contexts.at(queue->context);
  post_held(context);
  return context.is_reset ? 0 : context.real.poll_cq(queue, most, into);
}

void watch_events(ibv_context& verbs, Context& context) {
  context.real_events = std::exchange(verbs.async_fd, ::epoll_create1(EPOLL_CLOEXEC));
  context.own_events = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  ::fcntl(context.real_events, F_SETFL, O_NONBLOCK);
  for (const int fd : {context.real_events, context.own_events}) {
    epoll_event readable{EPOLLIN};
    ::epoll_ctl(verbs.async_fd, EPOLL_CTL_ADD, fd, &readable);
  }
}

}  // namespace
}  // namespace imitation

using namespace imitation;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

// For the lab's programs.
unsigned imitation_registrations() { return registrations; }

long sysconf(int name) noexcept {
  static const auto real = REAL(sysconf);
  return name == _SC_PAGESIZE && profile().page_size != 0 ? profile().page_size : real(name);
}

ibv_fork_status ibv_is_fork_initialized() {
  if (profile().copies_on_fork) return REAL(ibv_is_fork_initialized)();
  return fork_is_prepared ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init() {
  if (profile().copies_on_fork) complain("ibv_fork_init was called without need");
  const int error = REAL(ibv_fork_init)();
  fork_is_prepared = error == 0;
  return error;
}

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* verbs = REAL(ibv_open_device)(device);
  if (verbs == nullptr) return nullptr;
  Context& context = contexts[verbs] = {verbs->ops};
  verbs->ops.post_send = post_send;
  verbs->ops.poll_cq = poll_cq;
  if (profile().fault != Fault::kNone) watch_events(*verbs, context);
  return verbs;
}

int ibv_close_device(ibv_context* verbs) {
  const Context context = std::move(contexts.extract(verbs).mapped());
  if (!context.objects.empty()) complain("a device was closed, and its objects have leaked");
  if (context.real_events >= 0) {
    ::close(std::exchange(verbs->async_fd, context.real_events));
    ::close(context.own_events);
  }
  return REAL(ibv_close_device)(verbs);
}

int ibv_query_device(ibv_context* verbs, ibv_device_attr* has) {
  if (const int error = REAL(ibv_query_device)(verbs, has); error != 0) return error;
  const auto limit = [](int& value, int most) { value = std::min(value, most); };
  limit(has->max_qp_wr, profile().queue_depth);
  limit(has->max_srq_wr, profile().shared_queue_depth);
  limit(has->max_cqe, profile().completions);
  limit(has->max_mr, profile().regions);
  limit(has->max_qp_rd_atom, profile().reads_in_flight);
  limit(has->max_qp_init_rd_atom, profile().reads_in_flight);
  if (has->max_srq_wr == 0) has->max_srq = 0;
  if (!profile().has_atomics) has->atomic_cap = IBV_ATOMIC_NONE;
  return 0;
}

int ibv_get_async_event(ibv_context* verbs, ibv_async_event* event) {
  Context& context = contexts.at(verbs);
  if (eventfd_t count = 0; context.due_event && ::eventfd_read(context.own_events, &count) == 0) {
    *event = *context.due_event;
    context.owes_ack = true;
    return 0;
  }
  return with_real_events(*verbs, [&] { return REAL(ibv_get_async_event)(verbs, event); });
}

void ibv_ack_async_event(ibv_async_event* event) {
  for (auto& [verbs, context] : contexts) {
    if (std::exchange(context.owes_ack, false)) return;
  }
  REAL(ibv_ack_async_event)(event);
}

ibv_pd* ibv_alloc_pd(ibv_context* verbs) {
  return contexts.at(verbs).domain = REAL(ibv_alloc_pd)(verbs);
}

int ibv_dealloc_pd(ibv_pd* domain) { return destroy(domain, REAL(ibv_dealloc_pd)); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t size, std::uint64_t address,
                         unsigned access) {
  Context& context = contexts.at(domain->context);
  const std::uint64_t shift = reinterpret_cast<std::uintptr_t>(start) - address;
  if (shift % ::sysconf(_SC_PAGESIZE) != 0) return refuse<ibv_mr>(EINVAL);
  if (context.regions == profile().regions) return refuse<ibv_mr>(ENOMEM);
  auto* made = create<ibv_mr>(domain->context, 0, [&] {
    return REAL(ibv_reg_mr_iova2)(domain, start, size, address, access);
  });
  if (made == nullptr) return nullptr;
  ++context.regions;
  ++registrations;
  return made;
}

int ibv_dereg_mr(ibv_mr* region) {
  Context& context = contexts.at(region->context);
  post_held(context);
  const int error = destroy(region, REAL(ibv_dereg_mr));
  if (error == 0) --context.regions;
  return error;
}

ibv_cq* ibv_create_cq(ibv_context* verbs, int size, void* owner, ibv_comp_channel* channel,
                      int vector) {
  if (size > profile().completions) return refuse<ibv_cq>(EINVAL);
  return create<ibv_cq>(verbs, (size + std::size_t{1}) * 64,
                        [&] { return REAL(ibv_create_cq)(verbs, size, owner, channel, vector); });
}

int ibv_destroy_cq(ibv_cq* queue) { return destroy(queue, REAL(ibv_destroy_cq)); }

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* shape) {
  const int depth = static_cast<int>(shape->attr.max_wr);
  if (profile().refuses_shared_queues) return refuse<ibv_srq>(EOPNOTSUPP);
  if (depth > profile().shared_queue_depth) return refuse<ibv_srq>(EINVAL);
  return create<ibv_srq>(domain->context, (depth + std::size_t{1}) * 32,
                         [&] { return REAL(ibv_create_srq)(domain, shape); });
}

int ibv_destroy_srq(ibv_srq* queue) { return destroy(queue, REAL(ibv_destroy_srq)); }

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* shape) {
  ibv_qp_cap& cap = shape->cap;
  if (cap.max_inline_data > profile().inline_accepted ||
      std::cmp_greater(std::max(cap.max_send_wr, cap.max_recv_wr), profile().queue_depth)) {
    return refuse<ibv_qp>(EINVAL);
  }
  const std::uint32_t granted = std::min(cap.max_inline_data, profile().inline_granted);
  auto* made = create<ibv_qp>(domain->context, send_queue_bytes(cap),
                              [&] { return REAL(ibv_create_qp)(domain, shape); });
  if (made == nullptr) return nullptr;
  contexts.at(domain->context).objects.at(made).max_inline = cap.max_inline_data = granted;
  return made;
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* wanted, int mask) {
  Context& context = contexts.at(pair->context);
  if (context.is_reset) return EIO;
  const Profile& device = profile();
  const auto exceeds = [&](int field, int value, int most) {
    return (mask & field) != 0 && value > most;
  };
  if (exceeds(IBV_QP_AV, wanted->ah_attr.sl, device.highest_service_level) ||
      exceeds(IBV_QP_MAX_QP_RD_ATOMIC, wanted->max_rd_atomic, device.reads_in_flight) ||
      exceeds(IBV_QP_MAX_DEST_RD_ATOMIC, wanted->max_dest_rd_atomic, device.reads_in_flight)) {
    return EINVAL;
  }
  post_held(context);
  return REAL(ibv_modify_qp)(pair, wanted, mask);
}

int ibv_destroy_qp(ibv_qp* pair) {
  post_held(contexts.at(pair->context));
  return destroy(pair, REAL(ibv_destroy_qp));
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
