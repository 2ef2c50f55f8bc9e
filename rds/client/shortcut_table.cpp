#include "rds/client/shortcut_table.hpp"

#include <chrono>
#include <new>
#include <thread>

namespace librds {
namespace {

// A thread of a lower priority needs more than a yield in order to finish.
constexpr int kYieldsBeforeSleeping = 100;
constexpr std::chrono::microseconds kPauseForShortcut{50};

}  // namespace

ShortcutTable::Entry* ShortcutTable::open(int fd, attach::MailboxPort& port) {
  const auto index = static_cast<std::size_t>(fd);
  if (find(fd) == nullptr) {
    if (index >= kBlocks * kEntriesPerBlock) return nullptr;
    if (directory_ == nullptr) {
      auto* made = new (std::nothrow) Directory{newest_, {}};
      if (made == nullptr) return nullptr;
      newest_ = directory_ = made;
    }
    directory_.load()->blocks[index / kEntriesPerBlock] = new (std::nothrow) Block{};
  }
  Entry* entry = find(fd);
  if (entry != nullptr && entry->port.load(std::memory_order_relaxed) == nullptr)
    entry->port = &port;
  return entry;
}

void ShortcutTable::close(int fd) {
  Entry* entry = find(fd);
  if (entry == nullptr || entry->port.exchange(nullptr) == nullptr) return;
  // The next socket or the next timeout may not allow it.
  entry->may_spin.store(false, std::memory_order_relaxed);
  for (int tries = 0; entry->has_sender || entry->has_receiver; ++tries) {
    tries < kYieldsBeforeSleeping ? std::this_thread::yield()
                                  : std::this_thread::sleep_for(kPauseForShortcut);
  }
}

}  // namespace librds
