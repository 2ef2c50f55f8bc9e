// A HostLink's control connection. host_search.cpp has what happens without a host.
#include "rds/client/host_link.hpp"

#include <sys/epoll.h>
#include <sys/stat.h>

#include "rds/base/allocation.hpp"
#include "rds/client/client.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

using namespace std::chrono_literals;

// Each packet counts against the socket's buffer, in both directions.
constexpr unsigned kMostRejoinsInFlight = 16;
constexpr int kPacketsPerRound = 32;
constexpr Duration kTimeBetweenLooksAtHost = 10ms;
constexpr Duration kBriefPatience = 1s;
constexpr Duration kLongPatience = 30s;

Status no_host() { return {ECONNRESET, "the hosting process has gone"}; }
Status silent_host() {
  return {ETIMEDOUT, "the hosting process does not answer; it may be stopped"};
}

}  // namespace

std::shared_ptr<HostLink> HostLink::to(Client& client, const NodeKey& node) {
  if (HostLink* known = client.links().find(node)) return known->shared_from_this();
  return std::make_shared<HostLink>(client, node);
}

HostLink::HostLink(Client& client, const NodeKey& node)
    : client_(client),
      lane_(client.lane()),
      address_(node.second),
      tcp_port_(node.first),
      token_(lane_.context().random() | 1),
      watch_(lane_.reactor(), [this](std::uint32_t) { handle_events(); }),
      alarm_(lane_.context().timers(), [this] { answers_.notify(); }),
      search_timer_(lane_.context().timers(), [this] { search(); }) {
  client.links().links_.emplace(node, this);
}

HostLink::~HostLink() {
  client_.links().links_.erase(node());
  watch_.stop();
  // A child's copy of the deeds would make the next host wait for nothing.
  if (connection_ && deeds_) client_.release_children();
}

bool HostLink::is_hosted_here() const {
  return tcp_port_ == lane_.settings().tcp_port && client_.host().hosts(address_);
}

void HostLink::trust_maker_of(int descriptor) {
  if (struct stat file{}; ::fstat(descriptor, &file) == 0) maker_ = file.st_uid;
}

Status HostLink::connect() {
  // The end of the last connection may not have been reported yet.
  if (connection_) handle_events();
  if (connection_) return {};
  Result<HostConnection> opened = HostConnection::open(node_name(tcp_port_, address_), address_);
  if (!opened.ok()) return opened.status();
  Status usable = opened->check_host(client_.known_attach_group(), maker_);
  if (usable.ok()) usable = watch_.start(opened->descriptor(), EPOLLIN);
  if (!usable.ok()) return usable;
  connection_ = std::move(*opened);
  host_ = Credentials::of_peer(connection_->descriptor());
  offer_deeds();
  send_backlog();
  return {};
}

void HostLink::replace_deeds(std::shared_ptr<Deeds> deeds) {
  // A child that was forked during the change of host has the earlier deeds.
  if (deeds_ && (!deeds || deeds->head().generation != deeds_->head().generation)) {
    client_.release_children();
  }
  deeds_ = std::move(deeds);
}

void HostLink::reserve(MailboxPort& port) { ports_.insert_or_assign(port.inode(), &port); }

void HostLink::add_joined(MailboxPort& port) { port.set_standing(MailboxPort::Standing::kJoined); }

void HostLink::add_hosted(MailboxPort& port, Channel& channel) {
  replace_deeds(client_.host().tenure_of(address_)->deeds());
  channel.set_holder(port.owner());
  port.set_standing(MailboxPort::Standing::kHostedHere);
}

void HostLink::remove(MailboxPort& port) {
  const auto found = ports_.find(port.inode());
  if (found != ports_.end() && found->second == &port) ports_.erase(found);
  port.ListHook<ToRejoin>::unlink();
  port.ListHook<ToWake>::unlink();
}

[[gnu::noinline]] void HostLink::wake(MailboxPort& port) {
  if (!port.ListHook<ToWake>::is_linked()) to_wake_.push_back(port);
  send_backlog();
}

bool HostLink::send(Request request, std::span<const int> passed) {
  request.terms = lane_.context().terms();
  request.token = token_;
  return connection_->send(request, passed);
}

void HostLink::send_backlog() {
  if (!connection_) return;
  bool is_sent = true;
  while (is_sent && !to_rejoin_.empty() && rejoins_in_flight_ < kMostRejoinsInFlight &&
         !search_timer_.running()) {
    MailboxPort& port = to_rejoin_.front();
    is_sent = send(port.rejoin_request(), port.rejoin_descriptors());
    if (!is_sent) break;
    to_rejoin_.pop_front();
    ++rejoins_in_flight_;
    port.set_standing(MailboxPort::Standing::kRejoining);
  }
  while (is_sent && !to_wake_.empty()) {
    is_sent = connection_->send({.operation = Operation::kWake, .inode = to_wake_.front().inode()});
    if (is_sent) to_wake_.pop_front();
  }
  // The host is behind or gone, or too many descriptors are in flight.
  if (!is_sent) search_soon();
}

void HostLink::handle_events() {
  const std::shared_ptr<HostLink> keep_alive = shared_from_this();
  for (int i = 0; i < kPacketsPerRound && connection_ && read_packet(); ++i) {
  }
  send_backlog();
}

// False if no packet was read, or the connection has ended.
bool HostLink::read_packet() {
  Answer answer;
  const ssize_t size =
      receive_packet(connection_->descriptor(), std::as_writable_bytes(std::span(&answer.reply, 1)),
                     answer.descriptors);
  // A reset is reported once, ahead of what was sent before it.
  if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) return errno != EAGAIN;
  host_is_silent_ = false;
  const Status status = status_of(answer.reply, size);
  const bool refuses_connection =
      !status.ok() && (size != sizeof answer.reply || answer.reply.operation == Operation::kHello);
  if (!refuses_connection) {
    handle_reply(answer, status);
    return true;
  }
  // A bound socket waits for a host that will have it, so its calls do not hear of the refusal.
  for (Question& question : questions_) {
    if (!question.answer && question.operation < Operation::kWake) question.answer = status;
  }
  handle_host_gone();
  return false;
}

void HostLink::handle_reply(Answer& answer, const Status& status) {
  const Reply& reply = answer.reply;
  const auto found = ports_.find(reply.inode);
  MailboxPort* port = found != ports_.end() ? found->second : nullptr;
  if (reply.operation == Operation::kDeeds) {
    Result<std::shared_ptr<Deeds>> deeds =
        or_no_memory([&] { return Deeds::from(std::move(answer.descriptors)); });
    replace_deeds(deeds.ok() ? std::move(*deeds) : nullptr);
  } else if (reply.operation == Operation::kEnded) {
    if (port != nullptr) port->fail(written_over());
  } else if (reply.operation == Operation::kRejoin) {
    --rejoins_in_flight_;
    if (port != nullptr) handle_rejoined(*port, status);
  } else if (const auto asked = std::ranges::find(questions_, reply.id, &Question::id);
             asked != questions_.end()) {
    asked->answer = status.ok() ? Result<Answer>(std::move(answer)) : status;
    answers_.notify();
    lane_.wake_driver(answers_);
  } else if (reply.operation == Operation::kBind && status.ok()) {
    // The call that asked for this bind has given up waiting.
    send({.operation = Operation::kUnbind, .inode = reply.inode});
  }
}

Result<Answer> HostLink::ask(Request request, Patience patience, std::span<const int> passed) {
  if (!connection_) return no_host();
  if (host_is_silent_ && patience == Patience::kBrief) return silent_host();
  const std::shared_ptr<HostLink> keep_alive = shared_from_this();
  Question question{.id = request.id = ++last_question_, .operation = request.operation};
  // If the host has hung up, the reading side finds out why.
  if (!send(request, passed) && errno != EPIPE && errno != ECONNRESET) {
    return errno == EAGAIN ? silent_host() : system_failure("cannot send to the hosting process");
  }
  questions_.push_back(question);
  if (Status waited = wait_for(question, patience); !waited.ok()) return waited;
  return std::move(*question.answer);
}

// Signals do not end the wait, because the host may be carrying the request out.
Status HostLink::wait_for(const Question& question, Patience patience) {
  const bool is_brief = patience == Patience::kBrief;
  const Time deadline = patience == Patience::kEndless
                            ? kNever
                            : clock_now() + (is_brief ? kBriefPatience : kLongPatience);
  for (;;) {
    Waiter waiter(lane_, is_brief ? kTimeBetweenLooksAtHost : kBriefPatience, true,
                  Cancellable::kNo);
    for (auto outcome = Waiter::Outcome::kLookAgain; outcome != Waiter::Outcome::kTimedOut;) {
      const std::uint32_t seen = answers_.count();
      if (question.answer) return {};
      if (lane_.is_abandoned()) return interruption(lane_);
      outcome = waiter.wait(answers_, seen, ChangeSignal::Sleepers::kOthers, alarm_);
    }
    // The thread that should have read the answer may be the one that is short of time.
    if (connection_) handle_events();
    if (question.answer) return {};
    if (clock_now() >= deadline || (is_brief && is_stopped(host_.pid))) {
      host_is_silent_ = true;
      return silent_host();
    }
  }
}

void HostLink::handle_host_gone() {
  const std::shared_ptr<HostLink> keep_alive = shared_from_this();
  watch_.stop();
  connection_.reset();
  host_is_silent_ = false;
  rejoins_in_flight_ = 0;
  ++hosts_lost_;
  for (Question& question : questions_) {
    if (!question.answer) question.answer = no_host();
  }
  answers_.notify();
  lane_.wake_driver(answers_);
  to_wake_.clear();
  // The forked children need each new ledger too.
  if (!ports_.empty()) client_.release_children();
  lane_.update_time();
  // A host that hangs up before any socket has joined it does not restart the wait.
  const bool had_joined =
      std::ranges::any_of(ports_, [](const auto& entry) { return entry.second->has_host(); });
  if (had_joined) search_began_ = lane_.context().now();
  for (const auto& [inode, port] : ports_) {
    port->handle_host_gone();
    if (!port->ListHook<ToRejoin>::is_linked()) to_rejoin_.push_back(*port);
  }
  if (!had_joined) return search_soon();
  search_timer_.start(Duration::zero());
}

}  // namespace librds::attach
