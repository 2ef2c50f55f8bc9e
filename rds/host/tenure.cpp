#include "rds/host/tenure.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rds/attach/names.hpp"
#include "rds/base/allocation.hpp"

namespace librds::attach {
namespace {

// Only a process that is stopped or starved takes this long to come back.
constexpr std::chrono::seconds kPatienceForHeirs{2};
constexpr std::chrono::milliseconds kTimeBetweenRollCalls{2};
constexpr std::chrono::milliseconds kLongestCountedGap{50};
constexpr std::chrono::milliseconds kTimeBetweenLooksAtMissing{200};

bool is_same_socket(const PortRecord& a, const PortRecord& b) {
  return a.inode == b.inode && a.port == b.port && a.mailbox_inode == b.mailbox_inode;
}

// All deeds of an address share the socket that has its heirs_name, and that never sends. So its
// pacing rate is free to hold the generation of the newest ledger under which a host has served.
void note_as_newest(Deeds& deeds, std::uint64_t generation) {
  ::syscall(SYS_setsockopt, deeds.files()[1].get(), SOL_SOCKET, SO_MAX_PACING_RATE, &generation,
            sizeof generation);
}

// The rate is all ones until it is set, and has only 32 bits before Linux 5.1.
bool is_outdated(Deeds& deeds) {
  std::uint64_t newest = 0;
  socklen_t size = sizeof newest;
  return ::syscall(SYS_getsockopt, deeds.files()[1].get(), SOL_SOCKET, SO_MAX_PACING_RATE, &newest,
                   &size) == 0 &&
         size == sizeof newest && newest != UINT64_MAX && deeds.head().generation < newest;
}

}  // namespace

Tenure::Tenure(Node& node, bool is_daemon)
    : node_(node),
      context_(node.context()),
      belongs_to_daemon_(is_daemon),
      last_look_(context_.now()),
      timer_(context_.timers(), [this] { look(); }),
      wind_down_timer_(context_.timers(), [this] { node_.resume(); }) {
  if (!has_heirs(context_.settings().tcp_port, node.address())) return;
  stage_ = Stage::kAwaitingLedger;
  node.suspend();
  timer_.start(kTimeBetweenRollCalls);
}

Status Tenure::open_ledger(UniqueFd heirs) {
  if (ledger_) return {};
  Result<LedgerFile> created = LedgerFile::create(context_.settings().max_peers);
  if (!created.ok()) return created.status();
  if (!heirs) {
    Result<UniqueFd> named =
        take_name(heirs_name(context_.settings().tcp_port, node_.address()), SOCK_DGRAM);
    if (!named.ok() && named.status().code() != EADDRINUSE) return named.status();
    if (named.ok()) heirs = std::move(*named);
    // Nobody reads it, so nothing may be sent to it.
    ::shutdown(heirs.get(), SHUT_RD);
  }
  Result<std::shared_ptr<Deeds>> deeds = Deeds::from({std::move(created->file), std::move(heirs)});
  if (!deeds.ok()) return deeds.status();
  deeds_ = std::move(*deeds);
  memory_ = std::move(created->memory);
  LedgerHead& head = ledger_.emplace(memory_.bytes()).head();
  // The clock gives a generation above that of any ledger which a process that was stopped may
  // still hold.
  head.generation = context_.now().time_since_epoch().count();
  head.terms = context_.terms();
  head.belongs_to_daemon = belongs_to_daemon_ ? 1 : 0;
  node_.keep_ledger(*ledger_);
  return {};
}

// If it fails, all that it has done can be done again.
Status Tenure::inherit(Deeds& earlier) {
  if (!awaits_ledger()) return {};
  if (is_outdated(earlier)) return {ESTALE, "another host has served since that ledger was kept"};
  Result<LedgerCopy> copy = earlier.copy_ledger(node_.address());
  if (!copy.ok()) return copy.status();
  // Numbers start from the clock, so no host has come near their end, where they would wrap.
  std::erase_if(copy->connections,
                [](const ConnectionRecord& record) { return record.next_tx > INT64_MAX; });
  belongs_to_daemon_ |= copy->belongs_to_daemon;
  if (Status opened = open_ledger(duplicate_descriptor(earlier.files()[1].get())); !opened.ok())
    return opened;
  LedgerHead& head = ledger_->head();
  head.generation = std::max(head.generation, copy->generation + 1);
  if (Status restored = node_.restore(copy->incarnation, copy->connections); !restored.ok()) {
    return restored;
  }
  for (const ConnectionRecord& connection : copy->connections) {
    if (connection.arriving.serial == 0) continue;
    arrival_ = connection.arriving;
    arrival_from_ = connection.key;
    next_rx_before_arrival_ = connection.history.next_rx;
  }
  for (const PortRecord& port : copy->ports) {
    PortRecord*& record = expected_[port.inode];
    if (record == nullptr) record = ledger_->add(port);
    if (record == nullptr) expected_.erase(port.inode);
  }
  inherited_generation_ = copy->generation;
  stage_ = Stage::kAwaitingSockets;
  waited_ = {};
  return {};
}

bool Tenure::expects(const PortRecord& socket) const {
  const auto found = expected_.find(socket.inode);
  return found != expected_.end() && is_same_socket(*found->second, socket);
}

Result<PortRecord*> Tenure::enter(const PortRecord& socket, std::uint64_t pushed) {
  if (!expects(socket)) {
    if (Status opened = open_ledger({}); !opened.ok()) return opened;
    if (PortRecord* record = ledger_->add(socket)) return record;
    return Status(ENOBUFS, "too many closed sockets of the address still linger");
  }
  if (arrival_.inode == socket.inode && pushed >= arrival_.serial) {
    if (Connection* connection = node_.find_connection(arrival_from_)) {
      connection->restore_arrival(arrival_.sequence);
    }
  }
  // Each socket that comes back restarts the wait, so that a long line of them does not time out.
  waited_ = {};
  if (expected_.size() == 1) timer_.start(Duration::zero());
  return expected_.extract(socket.inode).mapped();
}

bool Tenure::wind_down() {
  if (is_recovering()) return true;
  const bool is_done = node_.finish_with_kernels();
  if (node_.is_suspended()) wind_down_timer_.start(kPatienceForHeirs);
  return is_done;
}

// Each holder of a socket that knows of it has the hidden end, and with that its name.
bool Tenure::has_holder(const PortRecord& record) const {
  const SocketName name{context_.settings().tcp_port, {node_.address(), record.port}};
  const Status taken = take_name(name.to_string(record.inode)).status();
  return !taken.ok();
}

void Tenure::add_stand_in(const PortRecord& socket) {
  static_cast<void>(try_allocating([&] {
    Socket*& stand_in = stand_ins_.try_emplace(socket.inode, socket, nullptr).first->second.second;
    const Result<Socket*> bound =
        node_.bind({{node_.address(), socket.port}}, TransportKind::kLoop);
    if (bound.ok()) stand_in = *bound;
  }));
  timer_.start(kTimeBetweenLooksAtMissing);
}

Socket* Tenure::stand_in_for(const PortRecord& socket) const {
  const auto found = stand_ins_.find(socket.inode);
  if (found == stand_ins_.end()) return nullptr;
  const auto& [missing, stand_in] = found->second;
  return is_same_socket(missing, socket) ? stand_in : nullptr;
}

const Message* Tenure::settle_late_arrival(const Socket& stand_in, std::uint64_t inode,
                                           std::uint64_t pushed) {
  if (arrival_.inode != inode || pushed < arrival_.serial) return nullptr;
  Connection* connection = node_.find_connection(arrival_from_);
  if (connection == nullptr) return nullptr;
  if (connection->history().next_rx == next_rx_before_arrival_) {
    connection->restore_arrival(arrival_.sequence);
  }
  for (const Message& held : stand_in.received()) {
    if (held.connection == connection && held.sequence == arrival_.sequence) return &held;
  }
  return nullptr;
}

void Tenure::dismiss_stand_in(std::uint64_t inode) {
  const auto entry = stand_ins_.extract(inode);
  if (entry && entry.mapped().second != nullptr) entry.mapped().second->close();
}

void Tenure::check_stand_ins() {
  for (auto next = stand_ins_.begin(); next != stand_ins_.end();) {
    const PortRecord missing = (next++)->second.first;
    if (!has_holder(missing)) dismiss_stand_in(missing.inode);
  }
  if (!stand_ins_.empty()) timer_.start(kTimeBetweenLooksAtMissing);
}

void Tenure::look() {
  if (!is_recovering()) return check_stand_ins();
  timer_.start(kTimeBetweenRollCalls);
  // One missing socket that has a holder is reason enough to wait, so the others need no look yet.
  while (!expected_.empty() && !has_holder(*expected_.begin()->second)) {
    ledger_->remove(*expected_.extract(expected_.begin()).mapped());
  }
  const bool waits = awaits_ledger() ? has_heirs(context_.settings().tcp_port, node_.address())
                                     : !expected_.empty();
  // Time in which this process did not run, or opened a device, is no fault of the others.
  waited_ += std::min<Duration>(context_.now() - std::exchange(last_look_, context_.now()),
                                kLongestCountedGap);
  if (waits && waited_ < kPatienceForHeirs) return;
  if (waits && awaits_ledger()) {
    context_.log().warning(node_.address(), " starts a new life, because no process that holds ",
                           "its earlier state answers");
  }
  serve();
}

void Tenure::serve() {
  timer_.stop();
  for (const auto& [inode, record] : expected_) {
    if (has_holder(*record)) {
      context_.log().warning("the new host goes on without ",
                             Endpoint{node_.address(), record->port},
                             ", whose process does not answer; it may be stopped");
      add_stand_in(*record);
    }
    ledger_->remove(*record);
  }
  expected_.clear();
  if (!awaits_ledger()) {
    ++context_.counters().attach_took_over;
    context_.log().info("this process has taken over ", node_.address());
  }
  stage_ = Stage::kServing;
  if (deeds_) note_as_newest(*deeds_, ledger_->head().generation);
  // Each mailbox learns the ledger's generation before there is any traffic under it.
  for (const auto& [id, socket] : node_.sockets()) context_.schedule(*socket);
  node_.resume();
}

}  // namespace librds::attach
