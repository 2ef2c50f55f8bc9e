// Part of <rds/rds.hpp>: the translation to and from msghdr and its control messages.
#ifndef LIBRDS_CPP_ENVELOPE_HPP
#define LIBRDS_CPP_ENVELOPE_HPP

#include <algorithm>
#include <cstring>
#include <rds/cpp/message.hpp>

namespace rds {

namespace detail {

// The C structures of one send or receive. It points into itself.
class Envelope {
 public:
  msghdr to_send(const Address& to, Bytes data) {
    payload_ = {const_cast<void*>(data.data), data.size};
    return to_send_pieces(to, {&payload_, 1});
  }
  msghdr to_send_pieces(const Address& to, std::span<const iovec> pieces) {
    name_ = to.native();
    auto* first = const_cast<iovec*>(pieces.data());
    if (to.empty()) return {nullptr, 0, first, pieces.size(), nullptr, 0, 0};
    return {&name_, to.native_size(), first, pieces.size(), nullptr, 0, 0};
  }

  void add_operation(msghdr& header, const SendOptions& options) {
    const std::uint64_t flags = (options.notify ? RDS_RDMA_NOTIFY_ME : 0) |
                                (options.fence ? RDS_RDMA_FENCE : 0) |
                                (options.silent ? RDS_RDMA_SILENT : 0);
    const auto transfer = [&](Cookie cookie, std::uint64_t offset, Bytes local, unsigned way) {
      local_ = {number(local.data), local.size};
      const rds_iovec remote{offset, local.size};
      put(header, RDS_CMSG_RDMA_ARGS,
          rds_rdma_args{number(cookie), remote, number(&local_), 1, flags | way, options.token});
    };
    const auto atomic = [&](int type, const auto& operation, std::uint64_t a, std::uint64_t b) {
      put(header, type,
          rds_atomic_args{number(operation.at),
                          number(operation.old_value),
                          operation.offset,
                          {{a, b}},
                          flags,
                          options.token});
    };
    const auto* any = &options.operation;
    if (auto* op = std::get_if<Share>(any)) put(header, RDS_CMSG_RDMA_DEST, op->cookie);
    if (auto* op = std::get_if<ZeroCopy>(any)) put(header, RDS_CMSG_ZCOPY_COOKIE, op->id);
    if (auto* op = std::get_if<Read>(any)) transfer(op->from, op->offset, op->into, 0);
    if (auto* op = std::get_if<Write>(any)) {
      transfer(op->to, op->offset, op->data, RDS_RDMA_READWRITE);
    }
    if (auto* op = std::get_if<FetchAdd>(any)) atomic(RDS_CMSG_ATOMIC_FADD, *op, op->add, 0);
    if (auto* op = std::get_if<CompareSwap>(any)) {
      atomic(RDS_CMSG_ATOMIC_CSWP, *op, op->compare, op->swap);
    }
  }

  msghdr to_receive(std::span<std::byte> into) {
    payload_ = {into.data(), into.size()};
    return {&name_, sizeof name_, &payload_, 1, control_, sizeof control_, 0};
  }

  Message received(msghdr& header, std::size_t size) const {
    Message message;
    if (header.msg_namelen != 0) message.from = Address(name_);
    message.data = {static_cast<std::byte*>(payload_.iov_base), std::min(size, payload_.iov_len)};
    message.full_size = size;
    for (cmsghdr* item = CMSG_FIRSTHDR(&header); item; item = CMSG_NXTHDR(&header, item)) {
      take(item, message);
    }
    std::reverse(message.completions.begin(), message.completions.end());
    return message;
  }

 private:
  static std::uint64_t number(const void* at) { return reinterpret_cast<std::uintptr_t>(at); }
  static std::uint64_t number(Cookie cookie) { return static_cast<std::uint64_t>(cookie); }

  template <typename Value>
  void put(msghdr& header, int type, const Value& value) {
    header.msg_control = std::memset(control_, 0, sizeof control_);
    header.msg_controllen = CMSG_SPACE(sizeof value);
    const cmsghdr item{CMSG_LEN(sizeof value), SOL_RDS, type};
    std::memcpy(control_, &item, sizeof item);
    std::memcpy(control_ + CMSG_LEN(0), &value, sizeof value);
  }

  template <typename Value>
  static Value get(const cmsghdr* item) {
    Value value;
    std::memcpy(&value, CMSG_DATA(item), sizeof value);
    return value;
  }

  static void take(const cmsghdr* item, Message& into) {
    using namespace std::chrono;
    const int type = item->cmsg_level == SOL_RDS ? item->cmsg_type : -1;
    if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_TIMESTAMP) {
      const auto time = get<timeval>(item);
      into.timestamp.emplace(seconds(time.tv_sec) + microseconds(time.tv_usec));
    } else if (type == RDS_CMSG_RDMA_DEST) {
      into.cookie = get<Cookie>(item);
    } else if (type == RDS_CMSG_CONG_UPDATE) {
      into.uncongested_ports = get<std::uint64_t>(item);
    } else if (type == RDS_CMSG_RDMA_STATUS) {
      const auto notice = get<rds_rdma_notify>(item);
      into.completions.push_back({notice.user_token, Completion::Status(notice.status)});
    } else if (type == RDS_CMSG_ZCOPY_COMPLETION) {
      const auto batch = get<rds_zcopy_cookies>(item);
      into.released.assign(batch.cookies, batch.cookies + batch.num);
    } else if (type == RDS_CMSG_PEER_EVENT) {
      const auto event = get<rds_peer_event>(item);
      into.peer_event = {Address(event.peer).with_port(0), PeerEvent::State(event.state)};
    } else if (type == RDS_CMSG_PORT_EVENT) {
      const auto event = get<rds_port_event>(item);
      into.port_event = {Address(event.peer), PortEvent::State(event.state), event.dropped};
    } else if (type == RDS_CMSG_RXPATH_LATENCY) {
      const auto trace = get<rds_cmsg_rx_trace>(item);
      const auto at = [&](int position) { return nanoseconds(trace.rx_trace[position]); };
      into.latency = {at(0), at(1), at(2)};
    }
  }

  rds_peer_address name_;
  iovec payload_;
  rds_iovec local_;
  alignas(cmsghdr) unsigned char control_[192];  // Fits all that can come with one datagram.
};

}  // namespace detail

}  // namespace rds

#endif  // LIBRDS_CPP_ENVELOPE_HPP
