// Turns the requests of verbs.hpp into chains for libibverbs.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "transport/rdma/verbs.hpp"

namespace librds::rdma {

inline ibv_sge entry_of(MutableBytes bytes, LocalKey key) {
  return {reinterpret_cast<std::uintptr_t>(bytes.data()) - key.origin,
          static_cast<std::uint32_t>(bytes.size()), key.number};
}

inline void translate(const ReceiveRequest& /*request*/, ibv_recv_wr& /*to*/) {}

RDS_COLD inline void translate_transfer(const WorkRequest& request, ibv_send_wr& to) {
  switch (request.opcode) {
    case WorkRequest::Opcode::kSend: return;
    case WorkRequest::Opcode::kRead: to.opcode = IBV_WR_RDMA_READ; break;
    case WorkRequest::Opcode::kWrite: to.opcode = IBV_WR_RDMA_WRITE; break;
    case WorkRequest::Opcode::kFetchAdd: to.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD; break;
    case WorkRequest::Opcode::kCompareSwap: to.opcode = IBV_WR_ATOMIC_CMP_AND_SWP; break;
  }
  if (to.opcode == IBV_WR_RDMA_READ || to.opcode == IBV_WR_RDMA_WRITE) {
    to.wr.rdma = {request.remote_address, request.remote_key};
  } else {
    to.wr.atomic = {request.remote_address, request.compare_or_add, request.swap,
                    request.remote_key};
  }
}

inline void translate(const WorkRequest& request, ibv_send_wr& to) {
  const auto flag = [](bool is_set, unsigned value) { return is_set ? value : 0; };
  to.send_flags = flag(request.signaled, IBV_SEND_SIGNALED) |
                  flag(request.solicited, IBV_SEND_SOLICITED) |
                  flag(request.fenced, IBV_SEND_FENCE) | flag(request.is_inline, IBV_SEND_INLINE);
  to.opcode = IBV_WR_SEND;
  if (request.opcode != WorkRequest::Opcode::kSend) translate_transfer(request, to);
}

// Native requests that are linked once, so that a post fills in only what differs between them.
template <typename Native>
class Chain : Pinned {
 public:
  static constexpr std::size_t kLength = 64;

  Chain() {
    for (Link& link : links_) {
      link.request.sg_list = &link.entry;
      if (&link != &links_.back()) link.request.next = &(&link + 1)->request;
    }
  }

  // Takes the first kLength requests at most. `verb` posts a chain, and returns a positive errno.
  template <typename Request>
  Posted post(std::span<const Request> requests, auto verb) {
    Link* last = nullptr;
    Link* next = links_.data();
    for (const Request& request : requests.first(std::min(requests.size(), kLength))) {
      last = next++;
      last->entry = entry_of(request.local, request.local_key);
      last->request.wr_id = request.id;
      last->request.num_sge = request.local.empty() ? 0 : 1;
      translate(request, last->request);
    }
    if (last == nullptr) return {};
    Native* const rest = std::exchange(last->request.next, nullptr);
    Native* refused = nullptr;
    const int error = verb(&links_.front().request, &refused);
    last->request.next = rest;
    // With none refused, the requests are queued and it was the doorbell that failed.
    if (error != 0 && refused != nullptr) next = reinterpret_cast<Link*>(refused);
    return {static_cast<std::size_t>(next - links_.data()), error};
  }

 private:
  struct Link {
    Native request;
    ibv_sge entry;
  };

  std::array<Link, kLength> links_{};
};

// A device's queues share these, because only one posts at a time.
struct Chains {
  Chain<ibv_send_wr> sends;
  Chain<ibv_recv_wr> receives;
};

}  // namespace librds::rdma
