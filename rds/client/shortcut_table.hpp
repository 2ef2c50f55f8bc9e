// Finds the port behind a descriptor without the lane's lock, for a Shortcut. A call that has that
// lock opens an entry, and closes it before it changes anything that a Shortcut reads without the
// mailbox's mutex.
#pragma once

#include <array>
#include <atomic>

#include "rds/lane/spin_policy.hpp"

namespace librds {

namespace attach {
class MailboxPort;
}

class ShortcutTable {
 public:
  struct alignas(128) Entry {
    // A Shortcut sets its flag and then reads the port; `close` does the reverse.
    std::atomic<attach::MailboxPort*> port;
    std::atomic<bool> has_sender;
    std::atomic<bool> has_receiver;

    // Whether the descriptor blocked, and spinning paid, when an ordinary call last had to wait
    std::atomic<bool> may_spin;
    // The rest belongs to the receiver.
    SpinPolicy spin_policy;
    bool shares_core = false;
    unsigned quiet_receives = 0;
  };

  // Null, or an entry that lasts for ever.
  static Entry* find(int fd) {
    const Directory* directory = directory_.load(std::memory_order_acquire);
    const auto index = static_cast<std::size_t>(fd);
    if (directory == nullptr || index >= kBlocks * kEntriesPerBlock) return nullptr;
    Block* block = directory->blocks[index / kEntriesPerBlock].load(std::memory_order_acquire);
    return block != nullptr ? &(*block)[index % kEntriesPerBlock] : nullptr;
  }

  static bool is_open(int fd) {
    const Entry* entry = find(fd);
    return entry != nullptr && entry->port.load(std::memory_order_relaxed) != nullptr;
  }

  // The rest needs the lane's lock. This gives null if there is no memory.
  static Entry* open(int fd, attach::MailboxPort& port);
  // Returns once no Shortcut uses the entry.
  static void close(int fd);
  // Starts anew without waiting, when a library is abandoned and so keeps its ports for ever.
  static void abandon() { directory_ = nullptr; }

 private:
  static constexpr std::size_t kEntriesPerBlock = 32;
  static constexpr std::size_t kBlocks = 2048;
  using Block = std::array<Entry, kEntriesPerBlock>;

  struct Directory {
    const Directory* earlier;
    std::array<std::atomic<Block*>, kBlocks> blocks;
  };

  static inline constinit std::atomic<Directory*> directory_ = nullptr;
  static inline constinit const Directory* newest_ = nullptr;  // Keeps them all reachable.
};

}  // namespace librds
