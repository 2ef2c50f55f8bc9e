// Messages and the pool that they come from. A message is one block: these fields, then its bytes.
#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <cstdint>
#include <optional>

#include "rds/base/list.hpp"
#include "rds/base/types.hpp"
#include "rds/core/timer.hpp"
#include "rds/wire/extensions.hpp"

namespace librds {

// kUp, kDown and kRestarted have the values of RDS_PEER_UP and its kin. A port's event has the port
// as its source, and the number of dropped messages as its RDMA cookie.
enum class PeerEvent : std::uint8_t { kNone, kUp, kDown, kRestarted, kPortClosed, kPortBound };

class Connection;
class MessagePool;
class MessageQueue;
struct Flow;
struct PendingTransfer;

// Unlike a ListHook it costs nothing to make or destroy, and it has to be unlinked by hand.
template <typename Tag>
using BareHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::normal_link>>;

class Message : public BareHook<MessageQueue>, public BareHook<Flow> {
 public:
  // Ask again after every return to the core: a borrowed payload can move into the block.
  Bytes payload() const { return {borrowed != nullptr ? borrowed : block(), length}; }
  MutableBytes storage() { return {const_cast<std::byte*>(block()), length}; }
  // What the message costs in memory, so that empty ones count towards hard limits.
  std::size_t footprint() const { return footprint_; }
  // For a message whose payload lies in a mailbox. It is charged as if it had the payload.
  void set_length_kept_elsewhere(std::uint32_t kept);
  // Copies a borrowed payload into the block.
  void own_payload();
  bool is_shared() const { return references_ > 1; }

  // The rest is the core's. Transports read only the payload.
  std::uint64_t sequence = 0;  // Outgoing: 0 until it is first sent.
  std::uint64_t rdma_cookie = 0;
  std::uint32_t length = 0;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  // Where its socket's mailbox has it, or 0. The payload of an incoming one is then only there.
  std::uint32_t place = 0;

  // Outgoing
  std::uint32_t zerocopy_cookie = 0;
  Flow* flow = nullptr;  // Null for the connection's own: pongs, probes and port events.
  PendingTransfer* transfer = nullptr;
  const std::byte* borrowed = nullptr;  // A mailbox's bytes, or the caller's with MSG_ZEROCOPY
  bool is_zerocopy = false;
  bool wants_ack = false;

  // Incoming
  PeerEvent peer_event = PeerEvent::kNone;  // In place of a datagram.
  bool is_stamped = false;
  std::uint32_t rdma_key = 0;
  Connection* connection = nullptr;
  Time arrived;  // When it was queued on its socket; before that, when it was allocated.
  std::uint32_t reassembly_ns = 0;

 private:
  friend class MessagePool;
  friend void intrusive_ptr_add_ref(Message* message) { ++message->references_; }
  friend void intrusive_ptr_release(Message* message) {
    if (--message->references_ == 0) message->recycle();
  }

  const std::byte* block() const { return reinterpret_cast<const std::byte*>(this + 1); }
  void recycle();

  std::uint32_t references_ = 0;
  MessagePool* pool_ = nullptr;
  std::uint32_t footprint_ = 0;
  std::uint8_t size_class_ = 0;
};

// A long queue does not fit the cache. This fetches the fields and the start of the payload.
inline void prefetch_message(const void* message) {
  for (const int line : {0, 64, 128, 192})
    __builtin_prefetch(static_cast<const char*>(message) + line, 1);
}

using MessageRef = boost::intrusive_ptr<Message>;

// Holds one reference to each of its messages. A message is on at most one queue.
class MessageQueue : Pinned {
 public:
  using Members =
      boost::intrusive::list<Message, boost::intrusive::base_hook<BareHook<MessageQueue>>>;

  MessageQueue() = default;
  ~MessageQueue() {
    while (!empty()) pop_front();
  }

  // NOLINTNEXTLINE(*-container-size-empty): the list's own `empty` makes two comparisons.
  bool empty() const { return members_.size() == 0; }
  std::size_t size() const { return members_.size(); }
  Message& front() { return members_.front(); }
  const Message& front() const { return members_.front(); }
  Message& back() { return members_.back(); }
  Members::iterator begin() { return members_.begin(); }
  Members::iterator end() { return members_.end(); }
  Members::const_iterator begin() const { return members_.begin(); }
  Members::const_iterator end() const { return members_.end(); }
  Message* after(Message& message) {
    const auto next = std::next(members_.iterator_to(message));
    return next == members_.end() ? nullptr : &*next;
  }
  Message* before(Message& message) {
    const auto at = members_.iterator_to(message);
    return at == members_.begin() ? nullptr : &*std::prev(at);
  }

  void push_back(MessageRef message) { members_.push_back(*message.detach()); }
  void push_front(MessageRef message) { members_.push_front(*message.detach()); }
  void insert_after(Message& before, MessageRef message) {
    members_.insert(std::next(members_.iterator_to(before)), *message.detach());
  }
  // Moves the messages up to and including `last` to the back.
  void rotate_after(Message& last) {
    const auto end = members_.end().pointed_node();
    Members::node_algorithms::transfer(end, members_.begin().pointed_node(),
                                       std::next(members_.iterator_to(last)).pointed_node());
  }
  MessageRef pop_front() {
    MessageRef first = remove(front());
    if (!empty()) {
      if (const Message* second = after(front())) prefetch_message(second);
    }
    return first;
  }
  MessageRef remove(Message& message) {
    members_.erase(members_.iterator_to(message));
    return {&message, false};
  }
  // Moves all of `earlier` in front of this queue's messages.
  void prepend(MessageQueue& earlier) { members_.splice(members_.begin(), earlier.members_); }
  // Keeps equal messages in their order.
  void sort(auto comes_before) { members_.sort(comes_before); }

  // Removes the messages that `matches` accepts, in order, and hands each to `take`.
  void extract_if(auto matches, auto take) {
    for (auto next = members_.begin(); next != members_.end();) {
      Message& message = *next++;
      if (matches(message)) take(remove(message));
    }
  }

 private:
  Members members_;
};

// Keeps freed blocks by size, so that a steady flow of messages never touches the heap.
class MessagePool : Pinned {
 public:
  static constexpr std::size_t kSizes = 16;

  MessagePool() = default;
  ~MessagePool();

  // From now on messages are stamped, and blocks that are no longer needed go back to the system.
  void use_timers(TimerQueue& timers);

  // Null if there is no memory. The length is at most wire::kMaxReceivePayload.
  // Each path has blocks of its own, which so stay in the cache of the thread that uses the path.
  MessageRef allocate(std::uint32_t length, std::uint8_t path = 0);

  std::size_t live_messages() const { return live_messages_; }
  std::size_t cached_bytes() const { return cached_bytes_; }
  // For tests: the next `count` allocations fail.
  void fail_next(unsigned count) { failures_left_ = count; }

 private:
  friend class Message;
  struct FreeBlock {
    FreeBlock* next;
  };

  // The free blocks of one size and path
  struct SizeClass {
    FreeBlock* first = nullptr;
    std::uint32_t count = 0;
    std::uint32_t fewest = 0;  // The lowest count in this period
  };

  void* take_block(std::size_t size_class);
  void recycle(Message* message);
  void start_trimming();
  void trim();
  // Ends a period. The blocks that were not needed at any time in it become surplus.
  void mark_surplus();
  // Returns up to `most` surplus blocks to the heap. False once there are none left.
  bool release_surplus(std::size_t most);

  const Time* now_ = &kNever;
  std::array<SizeClass, kSizes * wire::kMaxPaths> free_{};
  std::array<std::uint32_t, kSizes * wire::kMaxPaths> surplus_{};
  std::size_t live_messages_ = 0;
  std::size_t cached_bytes_ = 0;
  std::size_t released_bytes_ = 0;  // Since the heap was last asked to give pages back
  unsigned failures_left_ = 0;
  bool is_releasing_surplus_ = false;
  std::optional<Timer> trim_timer_;
};

}  // namespace librds
