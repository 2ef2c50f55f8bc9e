#include "rds/mailbox/mailbox.hpp"

#include <fcntl.h>

namespace librds {
namespace {

void create_shared_mutex(pthread_mutex_t& mutex) {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&mutex, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
}

// A forked child may go on in the middle of unlocking the robust mutex, where glibc follows the
// mutex's links without checking them.
void link_mutex_to_itself([[maybe_unused]] MutableBytes zeros) {
#if defined(__GLIBC__) && __PTHREAD_MUTEX_HAVE_PREV
  auto& links = reinterpret_cast<MailboxPage*>(zeros.data())->mutex.__data.__list;
  links.__prev = links.__next = reinterpret_cast<decltype(links.__next)>(&links.__next);
#endif
}

}  // namespace

Result<std::shared_ptr<Mailbox>> Mailbox::create(const PortOptions& options) {
  Result<UniqueFd> file = create_memory_file();
  if (!file.ok()) return file.status();
  Status made = allocate_pages(file->get(), 0, sizeof(MailboxPage));
  if (made.ok()) made = add_seals(file->get(), F_SEAL_SHRINK | F_SEAL_SEAL);
  if (!made.ok()) return made;
  Result<std::shared_ptr<Mailbox>> mailbox = open(*file);
  if (!mailbox.ok()) return mailbox;
  MailboxPage& page = (*mailbox)->page();
  create_shared_mutex(page.mutex);
  page.holders.first_serial = page.host.first_serial = 1;
  (*mailbox)->show_settings(options, {});
  return mailbox;
}

Result<std::shared_ptr<Mailbox>> Mailbox::open(UniqueFd& file) {
  const Result<std::uint64_t> inode = check_memory_file(file.get(), sizeof(MailboxPage));
  if (!inode.ok()) return inode.status();
  // An inbox that cannot grow would hold up its peers' messages for other ports.
  constexpr int kForbidden = F_SEAL_GROW | F_SEAL_WRITE | kSealFutureWrite;
  if ((seals_of(file.get()) & (kForbidden | F_SEAL_SEAL)) != F_SEAL_SEAL) {
    return Status(EPROTO, "what was passed as a mailbox is not that");
  }
  Result<Mapping> page = Mapping::of(file.get(), 0, sizeof(MailboxPage), Mapping::Access::kWrite,
                                     link_mutex_to_itself);
  if (!page.ok()) return page.status();
  return std::make_shared<Mailbox>(std::move(file), std::move(*page), *inode);
}

Mailbox::Mailbox(UniqueFd&& file, Mapping page, std::uint64_t inode)
    : file_(std::move(file)),
      mapping_(std::move(page)),
      inode_(inode),
      page_(*reinterpret_cast<MailboxPage*>(mapping_.bytes().data())) {}

void Mailbox::show_settings(const PortOptions& options, const Endpoint& connected) {
  page_.holders.options = options;
  page_.holders.connected.address = connected.address;
  page_.holders.connected.port = connected.port;
  page_.send_limit = options.send_limit;
  ++page_.holders.settings_changes;
}

}  // namespace librds
