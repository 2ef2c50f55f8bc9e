#include "transport/rdma/system_id.hpp"

#include <infiniband/sa.h>

#include <algorithm>
#include <cstring>

namespace librds::rdma {
namespace {

constexpr int kBacklog = 1024;
constexpr std::uint8_t kRetryForEver = 7;
// 0.32 ms, as in the kernel's RDS. The CM's default is 655 ms.
constexpr std::uint8_t kShortRnrTimer = 10;
constexpr std::chrono::nanoseconds kAckTimeUnit{4096};
// This rounds up to 0.54 s, which is the CM's choice on RoCE in Linux 6.12. In 6.1 it is 2.1 s.
constexpr std::chrono::milliseconds kRoceAckTimeout{500};
constexpr std::uint8_t kPriorities = 8;

int milliseconds_in(Duration duration) {
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(duration).count());
}

Address address_in(const sockaddr* name) {
  return Endpoint::from(name, sizeof(sockaddr_storage)).value_or(Endpoint{}).address;
}

rdma_conn_param parameters_for(QueuePair& queue_pair, Bytes private_data,
                               std::uint8_t retry_count) {
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(private_data.size()),
          .responder_resources = RDMA_MAX_RESP_RES,
          .initiator_depth = RDMA_MAX_INIT_DEPTH,
          .retry_count = retry_count,
          .rnr_retry_count = kRetryForEver,
          .srq = native(queue_pair).srq != nullptr,
          .qp_num = queue_pair.number()};
}

// Puts a path in the subnet administrator's wire format, where each limit comes with the selector
// "exactly".
ibv_path_record record_of(const ibv_sa_path_rec& path, std::uint8_t service_level) {
  constexpr std::uint8_t kExactly = 2 << 6;
  ibv_path_record record{};
  record.dgid = path.dgid;
  record.sgid = path.sgid;
  record.dlid = path.dlid;
  record.slid = path.slid;
  record.flowlabel_hoplimit = htonl(ntohl(path.flow_label) << 8 | path.hop_limit);
  record.tclass = path.traffic_class;
  record.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1;
  record.pkey = path.pkey;
  record.qosclass_sl = htons(service_level);
  record.mtu = kExactly | path.mtu;
  record.rate = kExactly | path.rate;
  record.packetlifetime = kExactly | path.packet_life_time;
  record.preference = path.preference;
  return record;
}

}  // namespace

SystemId::SystemId(CmChannel& channel, rdma_cm_id* request) : channel_(channel), id_(request) {
  if (id_ != nullptr) id_->context = this;
  channel_.add(*this);
}

SystemId::~SystemId() {
  if (id_ == nullptr) return;
  // If the id cannot be destroyed, its events have to find nobody.
  id_->context = nullptr;
  listens_on_.reset();
  channel_.call([&] { return rdma_destroy_id(id_); });
}

Status SystemId::run(const char* failure, auto command) {
  return channel_.call(command) == 0 ? Status() : system_failure(failure);
}

Status SystemId::create() {
  return run("cannot create an RDMA id",
             [&] { return rdma_create_id(channel_.native(), &id_, this, RDMA_PS_TCP); });
}

bool SystemId::move_to(rdma_event_channel& channel) {
  if (id_ == nullptr) return true;
  // An id whose device has gone cannot move, and ends with its old channel.
  if (rdma_migrate_id(id_, &channel) != 0) id_->channel = &channel;
  if (!listens_on_) return true;
  // A listener's waiting requests would stay with the old channel, where they cannot be answered.
  // Destroying it rejects them, and their senders try again.
  rdma_cm_id* fresh = nullptr;
  if (rdma_create_id(&channel, &fresh, this, RDMA_PS_TCP) != 0) {
    is_deaf_ = true;
    return false;
  }
  rdma_destroy_id(std::exchange(id_, fresh));
  SocketAddress name = listens_on_->to_sockaddr();
  is_deaf_ = rdma_bind_addr(id_, &name.any) != 0 || rdma_listen(id_, kBacklog) != 0;
  return !is_deaf_;
}

Status SystemId::bind(const Endpoint& local) {
  SocketAddress name = local.to_sockaddr();
  return run("cannot bind an RDMA id", [&] { return rdma_bind_addr(id_, &name.any); });
}

Status SystemId::listen(const Endpoint& local) {
  Status status = bind(local);
  // The address is known to be on a device, so this is a wildcard listener that has the port.
  if (status.code() == EADDRNOTAVAIL) return {EADDRINUSE, "the RDMA port is taken"};
  if (!status.ok()) return status;
  status = run("cannot listen for RDMA connections", [&] { return rdma_listen(id_, kBacklog); });
  if (status.ok()) listens_on_ = local;
  return status;
}

Status SystemId::resolve_address(const Address& local, const Endpoint& peer, Duration limit) {
  SocketAddress from = Endpoint{local}.to_sockaddr();
  SocketAddress to = peer.to_sockaddr();
  return run("cannot resolve the peer's address",
             [&] { return rdma_resolve_addr(id_, &from.any, &to.any, milliseconds_in(limit)); });
}

Status SystemId::set_service_type(std::uint8_t tos) {
  return run("cannot set the service type", [&] {
    return rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos);
  });
}

bool SystemId::is_roce() const {
  ibv_port_attr port{};
  return ibv_query_port(id_->verbs, id_->port_num, &port) == 0 &&
         port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

// A kernel that lacks the option keeps its default.
void SystemId::set_ack_timeout(Duration timeout) {
  if (timeout == Duration::zero()) {
    // On InfiniBand the subnet manager's value is better than any default of ours.
    if (!is_roce()) return;
    timeout = kRoceAckTimeout;
  }
  std::uint8_t exponent = 1;
  while (kAckTimeUnit * (std::int64_t{1} << exponent) < timeout) ++exponent;
  channel_.call([&] {
    return rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent,
                           sizeof exponent);
  });
}

Status SystemId::resolve_route(Duration limit) {
  // For an InfiniBand transport librdmacm first asks ibacm, and blocks until that answers. Shown
  // another transport, it goes straight to the kernel, which asks ibacm without blocking us.
  ibv_device device = *id_->verbs->device;
  device.transport_type = IBV_TRANSPORT_UNKNOWN;
  ibv_context shown{.device = &device};
  return run("cannot resolve a route to the peer", [&] {
    ibv_context* real = std::exchange(id_->verbs, &shown);
    const int result = rdma_resolve_route(id_, milliseconds_in(limit));
    id_->verbs = real;
    return result;
  });
}

Status SystemId::copy_route(const CmId& resolved, std::uint8_t service_level) {
  const rdma_route& route = static_cast<const SystemId&>(resolved).id_->route;
  if (route.num_paths < 1) return {ENETUNREACH, "the route to the peer has no path"};
  ibv_path_data path{
      .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
      .path = record_of(*route.path_rec, service_level)};
  return run("cannot set the service level", [&] {
    return rdma_set_option(id_, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof path);
  });
}

CmId::Route SystemId::route() const {
  const rdma_route& from = id_->route;
  Route route{address_in(&from.addr.src_addr), address_in(&from.addr.dst_addr)};
  if (id_->verbs != nullptr) route.device = ibv_get_device_name(id_->verbs->device);
  if (from.num_paths > 0) route.service_level = from.path_rec->sl;
  std::memcpy(route.local_gid.data(), from.addr.addr.ibaddr.sgid.raw, route.local_gid.size());
  std::memcpy(route.remote_gid.data(), from.addr.addr.ibaddr.dgid.raw, route.remote_gid.size());
  return route;
}

Status SystemId::advance(ibv_qp_state state, QueuePair& queue_pair, std::uint8_t retry_count) {
  ibv_qp& pair = native(queue_pair);
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  if (channel_.call([&] { return rdma_init_qp_attr(id_, &attributes, &mask); }) != 0) {
    return system_failure("cannot set up the queue pair");
  }
  ibv_device_attr has{};
  int error = state == IBV_QPS_INIT ? 0 : ibv_query_device(pair.context, &has);
  // The mask says which of these the state takes. The peer asks for its own device's depths.
  attributes.max_dest_rd_atomic = std::min<int>(attributes.max_dest_rd_atomic, has.max_qp_rd_atom);
  attributes.max_rd_atomic = std::min<int>(attributes.max_rd_atomic, has.max_qp_init_rd_atom);
  attributes.min_rnr_timer = kShortRnrTimer;
  attributes.rnr_retry = kRetryForEver;
  attributes.retry_cnt = retry_count;
  if (error == 0) error = ibv_modify_qp(&pair, &attributes, mask);
  // Ethernet has eight priorities. Most drivers ignore the level's fourth bit, but hns refuses it.
  if (error == EINVAL && state == IBV_QPS_RTR && attributes.ah_attr.sl >= kPriorities &&
      is_roce()) {
    attributes.ah_attr.sl %= kPriorities;
    error = ibv_modify_qp(&pair, &attributes, mask);
  }
  if (error != 0) return {error, concat("cannot set up the queue pair: ", errno_text(error))};
  return {};
}

Status SystemId::make_ready(QueuePair& queue_pair, std::uint8_t retry_count) {
  // INIT is repeated, because the access rights are known only now.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (Status status = advance(state, queue_pair, retry_count); !status.ok()) return status;
  }
  return {};
}

Status SystemId::prepare(QueuePair& queue_pair) { return advance(IBV_QPS_INIT, queue_pair, 0); }

Status SystemId::connect(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) {
  rdma_conn_param parameters = parameters_for(queue_pair, private_data, retry_count);
  return run("cannot send a connect request", [&] { return rdma_connect(id_, &parameters); });
}

Status SystemId::establish(QueuePair& queue_pair, std::uint8_t retry_count) {
  if (Status status = make_ready(queue_pair, retry_count); !status.ok()) return status;
  return run("cannot confirm the peer's reply", [&] { return rdma_establish(id_); });
}

Status SystemId::accept(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) {
  if (Status status = make_ready(queue_pair, retry_count); !status.ok()) return status;
  rdma_conn_param parameters = parameters_for(queue_pair, private_data, retry_count);
  return run("cannot accept the peer's request", [&] { return rdma_accept(id_, &parameters); });
}

void SystemId::reject(Bytes private_data) {
  const auto size = static_cast<std::uint8_t>(private_data.size());
  channel_.call([&] { return rdma_reject(id_, private_data.data(), size); });
}

void SystemId::notify_established() {
  channel_.call([&] { return rdma_notify(id_, IBV_EVENT_COMM_EST); });
}

Status SystemId::disconnect() {
  return run("cannot disconnect", [&] { return rdma_disconnect(id_); });
}

}  // namespace librds::rdma
