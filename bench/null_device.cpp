// An RDMA device in memory, which takes the place of libibverbs and librdmacm in the program that
// links it. So all of librds runs as it does on an adapter, down to the verbs calls. A SEND has
// arrived when its post returns. Nothing can fail, and nothing leaves the process.
//
// It takes no lock, because librds makes all these calls under one. bench/cost.sh leaves out what
// the functions named device_* cost.
#include <dirent.h>
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string_view>
#include <utility>
#include <vector>

namespace {

// Its descriptor is readable while it holds anything.
template <typename Item>
class Events {
 public:
  int descriptor() const { return descriptor_; }
  void push(const Item& item) {
    items_.push_back(item);
    ::eventfd_write(descriptor_, 1);
  }
  bool pop(Item& item) {
    eventfd_t one = 0;
    if (::eventfd_read(descriptor_, &one) != 0) return false;
    item = items_.front();
    items_.pop_front();
    return true;
  }

 private:
  int descriptor_ = ::eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK);
  std::deque<Item> items_;
};

struct CompletionQueue : ibv_cq {
  std::deque<ibv_wc> completions;
  bool is_armed = false;
};

struct Receive {
  std::uint64_t id;
  void* buffer;
};

struct SharedQueue : ibv_srq {
  std::deque<Receive> receives;
};

struct QueuePair : ibv_qp {
  QueuePair* peer = nullptr;
};

struct Id : rdma_cm_id {
  Id* peer = nullptr;
  QueuePair* pair = nullptr;
  std::array<std::byte, 56> private_data{};  // What the peer has sent
};

// These are never destroyed, because librds's exit handler still uses them.
Events<CompletionQueue*>& completion_events = *new Events<CompletionQueue*>;
Events<rdma_cm_event>& cm_events = *new Events<rdma_cm_event>;
std::deque<QueuePair>& pairs = *new std::deque<QueuePair>;
std::vector<Id*>& listeners = *new std::vector<Id*>;

void complete(ibv_cq* on, const ibv_wc& completion) {
  auto* queue = static_cast<CompletionQueue*>(on);
  queue->completions.push_back(completion);
  if (std::exchange(queue->is_armed, false)) completion_events.push(queue);
}

int device_post_send(ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
  const QueuePair& peer = *static_cast<QueuePair*>(pair)->peer;
  std::deque<Receive>& receives = static_cast<SharedQueue*>(peer.srq)->receives;
  for (; request != nullptr; request = request->next) {
    if (receives.empty()) {
      *refused = request;
      return ENOMEM;
    }
    const ibv_sge sent = request->num_sge > 0 ? *request->sg_list : ibv_sge{};
    std::copy_n(reinterpret_cast<const char*>(sent.addr), sent.length,
                static_cast<char*>(receives.front().buffer));
    complete(peer.recv_cq, {.wr_id = receives.front().id,
                            .opcode = IBV_WC_RECV,
                            .byte_len = sent.length,
                            .qp_num = peer.qp_num});
    receives.pop_front();
    if ((request->send_flags & IBV_SEND_SIGNALED) != 0) {
      complete(pair->send_cq, {.wr_id = request->wr_id, .qp_num = pair->qp_num});
    }
  }
  return 0;
}

int device_post_receive(ibv_srq* queue, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  for (; request != nullptr; request = request->next) {
    static_cast<SharedQueue*>(queue)->receives.push_back(
        {request->wr_id, reinterpret_cast<void*>(request->sg_list->addr)});
  }
  return 0;
}

int device_poll(ibv_cq* queue, int most, ibv_wc* into) {
  std::deque<ibv_wc>& completions = static_cast<CompletionQueue*>(queue)->completions;
  const int count = std::min(most, static_cast<int>(completions.size()));
  std::copy_n(completions.begin(), count, into);
  completions.erase(completions.begin(), completions.begin() + count);
  return count;
}

int device_arm(ibv_cq* queue, int /*solicited_only*/) {
  static_cast<CompletionQueue*>(queue)->is_armed = true;
  return 0;
}

ibv_context* the_context() {
  static ibv_device device{.transport_type = IBV_TRANSPORT_IB, .name = "null0", .dev_path = "/"};
  static ibv_context context{.device = &device,
                             .ops = {.poll_cq = device_poll,
                                     .req_notify_cq = device_arm,
                                     .post_srq_recv = device_post_receive,
                                     .post_send = device_post_send},
                             .cmd_fd = ::eventfd(0, 0),
                             .async_fd = ::eventfd(0, 0)};
  return &context;
}

int announce(rdma_cm_id* id, rdma_cm_event_type type) {
  cm_events.push({.id = id, .event = type});
  return 0;
}

// Sends a request or a reply to the id's peer.
int offer(Id& from, const rdma_conn_param& offered, rdma_cm_event event) {
  from.pair = &pairs.at(offered.qp_num);
  auto& data = from.peer->private_data;
  std::memcpy(data.data(), offered.private_data,
              std::min<std::size_t>(offered.private_data_len, data.size()));
  event.id = from.peer;
  event.param.conn = {.private_data = data.data(), .private_data_len = sizeof data};
  cm_events.push(event);
  return 0;
}

}  // namespace

// NOLINTBEGIN(*-named-parameter, *-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

// librds looks into sysfs before it calls libibverbs.
DIR* opendir(const char* path) {
  const auto real = reinterpret_cast<decltype(&opendir)>(::dlsym(RTLD_NEXT, "opendir"));
  const bool lists_devices = std::string_view(path) == "/sys/class/infiniband_verbs";
  return real(lists_devices ? std::getenv("NULL_DEVICE_SYSFS") : path);
}

int ibv_fork_init() { return 0; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }
ibv_context* ibv_open_device(ibv_device*) { return the_context(); }
int(ibv_query_port)(ibv_context*, std::uint8_t, _compat_ibv_port_attr*) { return 0; }
int ibv_query_device(ibv_context*, ibv_device_attr* has) {
  *has = {.max_qp_wr = 1 << 15, .max_cqe = 1 << 20, .max_srq = 1, .max_srq_wr = 1 << 15};
  return 0;
}
ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }
ibv_mr* ibv_reg_mr_iova2(ibv_pd*, void*, std::size_t, std::uint64_t, unsigned) {
  return new ibv_mr{};
}
int ibv_dereg_mr(ibv_mr* region) {
  delete region;
  return 0;
}
ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new ibv_comp_channel{context, completion_events.descriptor()};
}
ibv_cq* ibv_create_cq(ibv_context* context, int, void* owner, ibv_comp_channel* channel, int) {
  return new CompletionQueue{{context, channel, owner}};
}
ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr*) {
  return new SharedQueue{{domain->context}};
}
ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* shape) {
  pairs.push_back({{.context = domain->context,
                    .send_cq = shape->send_cq,
                    .recv_cq = shape->recv_cq,
                    .srq = shape->srq,
                    .qp_num = static_cast<std::uint32_t>(pairs.size())}});
  return &pairs.back();
}
int ibv_modify_qp(ibv_qp*, ibv_qp_attr*, int) { return 0; }
int ibv_query_qp(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*) { return 0; }
int ibv_get_cq_event(ibv_comp_channel*, ibv_cq** queue, void** owner) {
  CompletionQueue* woken = nullptr;
  if (!completion_events.pop(woken)) return -1;
  *queue = woken;
  *owner = woken->cq_context;
  return 0;
}
void ibv_ack_cq_events(ibv_cq*, unsigned) {}

rdma_event_channel* rdma_create_event_channel() {
  return new rdma_event_channel{cm_events.descriptor()};
}
int rdma_get_cm_event(rdma_event_channel*, rdma_cm_event** event) {
  static rdma_cm_event fetched;
  *event = &fetched;
  return cm_events.pop(fetched) ? 0 : -1;
}
int rdma_ack_cm_event(rdma_cm_event*) { return 0; }
int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* owner, rdma_port_space) {
  *id = new Id{{.verbs = the_context(), .channel = channel, .context = owner, .port_num = 1}};
  return 0;
}
// The id stays, because an event may still name it.
int rdma_destroy_id(rdma_cm_id*) { return 0; }
int rdma_set_option(rdma_cm_id*, int, int, void*, std::size_t) { return 0; }
int rdma_init_qp_attr(rdma_cm_id*, ibv_qp_attr*, int*) { return 0; }
int rdma_notify(rdma_cm_id*, ibv_event_type) { return 0; }
int rdma_bind_addr(rdma_cm_id* id, sockaddr* local) {
  id->route.addr.src_addr = *local;
  return 0;
}
int rdma_listen(rdma_cm_id* id, int) {
  listeners.push_back(static_cast<Id*>(id));
  return 0;
}
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* local, sockaddr* peer, int) {
  id->route.addr.src_addr = *local;
  id->route.addr.dst_addr = *peer;
  return announce(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}
int rdma_resolve_route(rdma_cm_id* id, int) { return announce(id, RDMA_CM_EVENT_ROUTE_RESOLVED); }
int rdma_connect(rdma_cm_id* id, rdma_conn_param* offered) {
  const rdma_addr& ends = id->route.addr;
  const auto listener = std::ranges::find(listeners, ends.dst_sin.sin_addr.s_addr, [](Id* each) {
    return each->route.addr.src_sin.sin_addr.s_addr;
  });
  if (listener == listeners.end()) return announce(id, RDMA_CM_EVENT_UNREACHABLE);
  Id& caller = *static_cast<Id*>(id);
  caller.peer = new Id{{**listener}, &caller};
  caller.peer->route.addr.dst_addr = ends.src_addr;
  return offer(caller, *offered, {.listen_id = *listener, .event = RDMA_CM_EVENT_CONNECT_REQUEST});
}
int rdma_accept(rdma_cm_id* id, rdma_conn_param* offered) {
  Id& called = *static_cast<Id*>(id);
  offer(called, *offered, {.event = RDMA_CM_EVENT_CONNECT_RESPONSE});
  called.pair->peer = called.peer->pair;
  called.peer->pair->peer = called.pair;
  return 0;
}
int rdma_establish(rdma_cm_id* id) {
  return announce(static_cast<Id*>(id)->peer, RDMA_CM_EVENT_ESTABLISHED);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(*-named-parameter, *-inconsistent-declaration-parameter-name)
