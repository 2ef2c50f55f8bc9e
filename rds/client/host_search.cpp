// How a HostLink without a host finds the next one or becomes it, and brings its sockets there.
#include <unistd.h>

#include "rds/base/allocation.hpp"
#include "rds/client/client.hpp"
#include "rds/client/daemon.hpp"
#include "rds/client/host_link.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/host/host.hpp"

namespace librds::attach {
namespace {

using namespace std::chrono_literals;

constexpr Duration kShortestPause = 1ms;
constexpr Duration kLongestPause = 50ms;
// How long a process holds back, if another would make a better host.
constexpr Duration kRightOfWay = 250ms;

bool may_pass(const Status& failure) {
  const int code = failure.code();
  return code == EAGAIN || code == ENOMEM || code == EMFILE || code == ENFILE;
}

}  // namespace

void HostLink::inherit(std::shared_ptr<Deeds> deeds) {
  if (!deeds_) deeds_ = std::move(deeds);
}

void HostLink::add_to_rejoin(MailboxPort& port) {
  lane_.update_time();
  if (to_rejoin_.empty()) search_began_ = lane_.context().now();
  port.set_standing(MailboxPort::Standing::kWithoutHost);
  to_rejoin_.push_back(port);
  search();
}

void HostLink::search_soon() {
  if (search_timer_.running()) return;
  lane_.update_time();
  const Duration spent = lane_.context().now() - search_began_;
  search_timer_.start(std::clamp(spent / 8, kShortestPause, kLongestPause));
  lane_.ensure_round();
}

void HostLink::search() {
  const std::shared_ptr<HostLink> keep_alive = shared_from_this();
  search_timer_.stop();
  if (connection_) return send_backlog();
  if (to_rejoin_.empty()) return;
  const Status found = or_no_memory([this] { return find_host(); });
  if (found.ok()) {
    if (is_hosted_here()) rejoin_here();
    return;
  }
  if (lane_.context().now() - search_began_ < lane_.settings().host_wait) return search_soon();
  const Status failure(EHOSTDOWN, concat("no host came within RDS_HOST_WAIT_MS: ", found.text()));
  while (!to_rejoin_.empty()) to_rejoin_.front().fail(failure);
}

Status HostLink::find_host() {
  drop_stale_deeds();
  if (is_hosted_here()) return {};
  if (Status connected = connect(); connected.code() != ECONNREFUSED) return connected;
  const Time now = lane_.context().now();
  if (daemons_prompted_ < search_began_ || now - daemons_prompted_ >= kLongestPause) {
    daemons_prompted_ = now;
    daemon_exists_ = prompt_daemons();
  }
  if (Status allowed = check_may_host(); !allowed.ok()) return allowed;
  return client_.host().host(address_, to_rejoin_.front().transport());
}

// Nobody waits for the answer: a daemon that agrees is found at the address's name.
bool HostLink::prompt_daemons() {
  const Settings& settings = lane_.settings();
  if (settings.host == HostMode::kOnly || settings.tcp_port != tcp_port_) return false;
  Request request{.operation = Operation::kHost, .terms = lane_.context().terms()};
  request.endpoint.address = address_;
  set_transport(request, to_rejoin_.front().transport());
  for (const Daemon kind : daemons_to_ask(settings)) {
    const Result<HostConnection> daemon =
        HostConnection::open(daemon_name(settings, kind), address_);
    if (daemon.ok() && daemon->check_host(client_.known_attach_group(), maker_).ok() &&
        daemon->send(request)) {
      return true;
    }
  }
  return false;
}

Status HostLink::check_may_host() const {
  const Settings& settings = lane_.settings();
  if (!client_.may_host()) {
    return {EPERM, "RDS_HOST=never rules out hosting the address here; start rdsd"};
  }
  if (settings.tcp_port != tcp_port_) return {EPERM, "this process has another RDS_TCP_PORT"};
  const Terms::Lack lack =
      lane_.context().terms().lack(deeds_ ? copy_of(deeds_->head().terms) : Terms{});
  if (lack != Terms::Lack::kNothing) {
    return {EPERM, concat("the last host had an ", name_of(lack), " that this process lacks")};
  }
  // The last host's other clients are likelier to trust its own user, or root.
  const uid_t last_user = host_.groups.empty() ? maker_.value_or(::geteuid()) : host_.uid;
  const bool holds_back = daemon_exists_ || had_stale_deeds_ || settings.host == HostMode::kNever ||
                          (::geteuid() != 0 && ::geteuid() != last_user);
  if (holds_back && lane_.context().now() - search_began_ < kRightOfWay) {
    return {EAGAIN, "another process may be about to host the address"};
  }
  return {};
}

// Another holder of a socket may have taken it through a change of host that this process missed.
// Going on from this process's older ledger would deliver messages twice.
void HostLink::drop_stale_deeds() {
  if (!deeds_) return;
  had_stale_deeds_ = std::ranges::any_of(to_rejoin_, [this](const MailboxPort& port) {
    return port.generation() > deeds_->head().generation;
  });
  if (had_stale_deeds_) deeds_.reset();
}

void HostLink::offer_deeds() {
  drop_stale_deeds();
  if (deeds_) send({.operation = Operation::kInherit}, deeds_->descriptors());
}

void HostLink::rejoin_here() {
  Host& host = client_.host();
  Tenure& tenure = *host.tenure_of(address_);
  if (deeds_) static_cast<void>(or_no_memory([&] { return tenure.inherit(*deeds_); }));
  List<MailboxPort, ToRejoin> waiting;
  waiting.swap(to_rejoin_);
  while (!waiting.empty()) {
    MailboxPort& port = waiting.front();
    waiting.pop_front();
    const Result<Channel*> channel = or_no_memory([&]() -> Result<Channel*> {
      if (Channel* known = host.find_channel(port.inode())) return known;
      return host.restore(port.rejoin_request(),
                          {port.mailbox(), {}, &port.owner(), host.own_account()}, true);
    });
    if (channel.ok()) {
      add_hosted(port, **channel);
    } else {
      handle_rejoined(port, channel.status());
    }
  }
  lane_.ensure_round();
}

void HostLink::handle_rejoined(MailboxPort& port, const Status& status) {
  if (status.ok()) return add_joined(port);
  lane_.update_time();
  // A host that is itself waiting for others may take longer than any setting allows.
  const bool has_time =
      status.code() == EAGAIN || lane_.context().now() - search_began_ < lane_.settings().host_wait;
  if (!may_pass(status) || !has_time) return port.fail(status);
  port.repair_if_abandoned();
  port.set_standing(MailboxPort::Standing::kWithoutHost);
  if (!port.ListHook<ToRejoin>::is_linked()) to_rejoin_.push_back(port);
  search_soon();
}

}  // namespace librds::attach
