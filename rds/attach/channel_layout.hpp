// The memory that an attached socket shares with its host: a page of state, and a ring each way.
//
// A ring holds whole records and is mapped twice in a row, so a record never wraps. Counts only
// grow. A writer publishes a record by storing a count, so one that dies halfway leaves nothing.
// The host keeps its own copy of all that it writes, and checks all that it reads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

#include "rds/attach/shared_memory.hpp"
#include "rds/socket/descriptor.hpp"

namespace librds::attach {

inline constexpr std::size_t kPageArea = 64 << 10;  // A multiple of any page size.
inline constexpr std::size_t kRingSize = (1 << 20) + kPageArea;
inline constexpr std::size_t kChannelSize = kPageArea + 2 * kRingSize;

struct SendRecord {
  std::uint32_t length;
  std::uint16_t port;
  std::uint16_t has_zerocopy_cookie;
  std::uint32_t zerocopy_cookie;
  Address to;
};

struct ReceiveRecord {
  std::uint32_t length;
  std::uint16_t port;
  PeerEvent peer_event;
  bool is_stamped;
  Address from;
  std::uint32_t rdma_key;
  std::uint64_t rdma_cookie;
  Time arrived;
  Duration reassembly;
};

template <typename Record>
constexpr std::uint64_t record_size(std::uint64_t length) {
  return (sizeof(Record) + length + 7) & ~std::uint64_t{7};
}

// Bits of ChannelPage::Host::pending.
inline constexpr std::uint32_t kTransferNotices = 1 << 0;
inline constexpr std::uint32_t kCongestionMask = 1 << 1;
inline constexpr std::uint32_t kZerocopyCookies = 1 << 2;
inline constexpr std::uint32_t kMessageToPull = 1 << 3;

// Accesses are sequentially consistent unless they say otherwise.
struct ChannelPage {
  struct alignas(64) Client {
    // Partner: the host stores `host_sleeps` and then reads these two; the client does the reverse.
    std::atomic<std::uint64_t> send_head;
    std::atomic<std::uint64_t> consumed_messages;
    // Relaxed: the store of `send_head` that follows publishes them.
    std::atomic<std::uint64_t> sent_bytes;
    std::atomic<std::uint64_t> sent_messages;
    std::atomic<std::uint32_t> wants_acks;
  } client;

  struct alignas(64) Host {
    std::atomic<std::uint64_t> send_tail;
    std::atomic<std::uint64_t> pushed_messages;
    // What the client has sent, less these, is on the send budget.
    std::atomic<std::uint64_t> released_bytes;
    std::atomic<std::uint64_t> released_messages;
    std::atomic<std::uint32_t> byte_limit;
    std::atomic<std::uint32_t> message_limit;
    // A send to one of these ports, modulo 64, has to ask the host.
    std::atomic<std::uint64_t> guarded_ports;
    std::atomic<std::uint32_t> pending;
    std::atomic<std::uint32_t> is_drained;
    // The socket has been closed and has lingered, so the hang-up that follows is no loss.
    std::atomic<std::uint32_t> has_finished;
  } host;

  // The host sets these, and a client clears them.
  alignas(64) std::atomic<std::uint32_t> host_sleeps;
  std::atomic<std::uint32_t> congestion_lifted;

  alignas(64) DescriptorState descriptor;

  // For the processes that share the socket. The host only creates the mutex.
  alignas(64) pthread_mutex_t client_mutex;
  // The session of the mutex's holder, or 0. Relaxed: the host reads it after that process has
  // died.
  std::atomic<std::uint64_t> session_in_call;
  // `consumed_messages` picks one, so that a single store consumes a message.
  std::array<std::uint64_t, 2> receive_tails;

  Readiness readiness() const {
    const auto bytes = static_cast<std::int64_t>(client.sent_bytes - host.released_bytes);
    const auto messages = static_cast<std::int64_t>(client.sent_messages - host.released_messages);
    return {client.consumed_messages != host.pushed_messages || host.pending != 0,
            bytes < host.byte_limit && messages < host.message_limit, congestion_lifted != 0};
  }
};

static_assert(sizeof(ChannelPage) <= 4096 && std::atomic<std::uint64_t>::is_always_lock_free);

class ChannelMemory {
 public:
  static Result<ChannelMemory> map(int file) {
    constexpr Mapping::Part kSend{kPageArea, kRingSize};
    constexpr Mapping::Part kReceive{kPageArea + kRingSize, kRingSize};
    Result<Mapping> mapping =
        Mapping::of(file, {{0, kPageArea}, kSend, kSend, kReceive, kReceive}, link_mutex_to_itself);
    if (!mapping.ok()) return mapping.status();
    return ChannelMemory(std::make_shared<Mapping>(std::move(*mapping)));
  }

  // A new file is all zero, which is the starting state.
  ChannelPage& page() const { return *reinterpret_cast<ChannelPage*>(start_); }
  // Each is followed by at least kRingSize bytes.
  std::byte* in_send_ring(std::uint64_t position) const {
    return start_ + kPageArea + position % kRingSize;
  }
  std::byte* in_receive_ring(std::uint64_t position) const {
    return start_ + kPageArea + 2 * kRingSize + position % kRingSize;
  }
  // It keeps the mapping alive.
  std::shared_ptr<DescriptorState> descriptor_state() const {
    return {mapping_, &page().descriptor};
  }

 private:
  // A forked child may go on in the middle of unlocking the robust mutex, where glibc follows the
  // mutex's links without checking them.
  static void link_mutex_to_itself([[maybe_unused]] MutableBytes zeros) {
#if defined(__GLIBC__) && __PTHREAD_MUTEX_HAVE_PREV
    auto& links = reinterpret_cast<ChannelPage*>(zeros.data())->client_mutex.__data.__list;
    links.__prev = links.__next = reinterpret_cast<decltype(links.__next)>(&links.__next);
#endif
  }

  explicit ChannelMemory(std::shared_ptr<Mapping> mapping)
      : mapping_(std::move(mapping)), start_(mapping_->bytes().data()) {}

  std::shared_ptr<Mapping> mapping_;
  std::byte* start_;
};

}  // namespace librds::attach
