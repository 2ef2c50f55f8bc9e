#include "rds/client/holding.hpp"

#include <thread>

#include "rds/base/allocation.hpp"
#include "rds/client/client.hpp"

namespace librds::attach {

Holding holding_from(Answer& answer, std::shared_ptr<HostLink> link, std::uint64_t hosts_lost) {
  return {{answer.reply.local, static_cast<TransportKind>(answer.reply.transport & 3),
           std::move(answer.descriptors[0]), std::move(answer.descriptors[1])},
          std::move(link),
          hosts_lost};
}

Result<std::unique_ptr<MailboxPort>> open_port(OpenSocket& socket, Holding& holding) {
  return or_no_memory([&]() -> Result<std::unique_ptr<MailboxPort>> {
    const Result<std::shared_ptr<Mailbox>> mailbox = Mailbox::open(holding.socket.mailbox);
    if (!mailbox.ok()) return mailbox.status();
    const Terms& own = socket.client().lane().context().terms();
    if (Status met = (*mailbox)->page().terms.demand(own); !met.ok()) return met;
    auto port = std::make_unique<MailboxPort>(socket, holding.link, *mailbox, holding.socket.local,
                                              holding.socket.transport);
    socket.descriptor().use_state(descriptor_state_in(*mailbox));
    return port;
  });
}

void join(MailboxPort& port, const Holding& holding) {
  if (holding.joined_after == holding.link->hosts_lost()) return holding.link->add_joined(port);
  holding.link->add_to_rejoin(port);
}

bool is_passing(const Status& failure) {
  return failure.code() == ECONNRESET || failure.code() == EEXIST || failure.code() == EAGAIN;
}

void pause_before_retry(Lane& lane) {
  const Unlocked unlocked(lane.mutex());
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace librds::attach
