#include "transport/rdma/system_channel.hpp"

#include <sys/epoll.h>

#include <cstring>

#include "rds/base/allocation.hpp"
#include "transport/rdma/connect_data.hpp"
#include "transport/rdma/system_id.hpp"

namespace librds::rdma {
namespace {

constexpr std::chrono::seconds kRefusalPause{1};

Event::Kind kind_of(rdma_cm_event_type type) {
  switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return Event::Kind::kAddressResolved;
    case RDMA_CM_EVENT_ADDR_ERROR: return Event::Kind::kAddressError;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return Event::Kind::kRouteResolved;
    case RDMA_CM_EVENT_ROUTE_ERROR: return Event::Kind::kRouteError;
    case RDMA_CM_EVENT_CONNECT_REQUEST: return Event::Kind::kConnectRequest;
    case RDMA_CM_EVENT_CONNECT_RESPONSE: return Event::Kind::kConnectResponse;
    case RDMA_CM_EVENT_ESTABLISHED: return Event::Kind::kEstablished;
    case RDMA_CM_EVENT_REJECTED: return Event::Kind::kRejected;
    case RDMA_CM_EVENT_CONNECT_ERROR: return Event::Kind::kConnectError;
    case RDMA_CM_EVENT_UNREACHABLE: return Event::Kind::kUnreachable;
    case RDMA_CM_EVENT_DISCONNECTED: return Event::Kind::kDisconnected;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return Event::Kind::kTimewaitExit;
    case RDMA_CM_EVENT_ADDR_CHANGE: return Event::Kind::kAddressChange;
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return Event::Kind::kDeviceRemoval;
    default: return Event::Kind::kOther;
  }
}

}  // namespace

CmChannel::CmChannel(Context& context, Reactor& reactor)
    : context_(context),
      watch_(reactor, [this](std::uint32_t) { is_readable_ = true; }),
      refusal_timer_(context.timers(), [this] {
        if (!watch_.start(channel_->fd, EPOLLIN).ok()) refusal_timer_.start(kRefusalPause);
      }) {}

void CmChannel::add(SystemId& id) { ids_.push_back(id); }

Status CmChannel::replace() {
  const StandardNumbersReserved reserved;
  decltype(channel_) fresh(rdma_create_event_channel());
  if (!fresh) return system_failure("cannot open /dev/infiniband/rdma_cm");
  Status status = make_nonblocking(fresh->fd);
  if (status.ok()) status = watch_.start(fresh->fd, EPOLLIN);
  if (!status.ok()) return status;
  refusal_timer_.stop();
  for (SystemId& id : ids_) has_deaf_listeners_ |= !id.move_to(*fresh);
  mark_ = CloseOnFork(fresh->fd);
  channel_ = std::move(fresh);
  return {};
}

bool CmChannel::take_over() {
  const Status status = replace();
  if (status.ok()) return true;
  context_.log().warning("no RDMA connection can be made since the process changed its user: ",
                         status.text());
  // Events that cannot be read would keep waking the thread that polls.
  watch_.stop();
  refusal_timer_.start(kRefusalPause);
  errno = EACCES;
  return false;
}

bool CmChannel::next_event(Event& event) {
  if (has_deaf_listeners_ && next_deaf_listener(event)) return true;
  rdma_cm_event* fetched = nullptr;
  is_readable_ = is_readable_ && call([&] { return rdma_get_cm_event(native(), &fetched); }) == 0;
  if (is_readable_) translate(*fetched, event);
  return is_readable_;
}

// A deaf listener is an id that stopped listening as it moved to a new channel. Its owner answers
// this event by listening again.
bool CmChannel::next_deaf_listener(Event& event) {
  for (SystemId& id : ids_) {
    if (!id.take_deafness()) continue;
    event = {.kind = Event::Kind::kAddressChange, .id = &id};
    return true;
  }
  has_deaf_listeners_ = false;
  return false;
}

void CmChannel::translate(rdma_cm_event& from, Event& to) {
  to.kind = kind_of(from.event);
  to.status = from.status;
  rdma_cm_id* request = to.kind == Event::Kind::kConnectRequest ? from.id : nullptr;
  to.id = static_cast<SystemId*>((request != nullptr ? from.listen_id : from.id)->context);
  if (const rdma_conn_param& connection = from.param.conn;
      to.kind != Event::Kind::kOther && connection.private_data != nullptr) {
    to.data_size = connection.private_data_len;
    std::memcpy(to.data.data(), connection.private_data, to.data_size);
  }
  // The event is acknowledged at once, because destroying or moving an id waits for that.
  rdma_ack_cm_event(&from);

  if (request == nullptr) return;
  if (try_allocating([&] { to.request = std::make_unique<SystemId>(*this, request); })) return;
  SystemId(*this, request).reject(encode(Refusal::kNotNow));
  to.kind = Event::Kind::kOther;
}

}  // namespace librds::rdma
