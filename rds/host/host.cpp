#include "rds/host/host.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds::attach {
namespace {

constexpr int kAcceptsPerRound = 16;
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{100};
// A process needs one control connection for each address, and a few for leases and information.
constexpr std::uint32_t kSpareConnections = 16;
// Any user may connect to show a socket that it holds. Beyond this many strangers, who have shown
// none yet, the oldest is hung up on.
constexpr std::ptrdiff_t kMostStrangers = 128;

}  // namespace

struct Host::Door {
  Door(Host& host, UniqueFd socket, std::optional<Address> hosted)
      : listener(std::move(socket)),
        address(hosted),
        watch(host.lane_.reactor(), [&host, this](std::uint32_t) { host.accept_clients(*this); }),
        pause(host.context_.timers(), [this] { resume(); }) {}

  void resume() {
    if (!watch.start(listener.get(), EPOLLIN).ok()) pause.start(kPauseWithoutDescriptors);
  }

  UniqueFd listener;
  std::optional<Address> address;  // A daemon's own name has none.
  Watch watch;
  Timer pause;
};

Host::Host(Lane& lane, HostingProcess& process)
    : process_(process),
      lane_(lane),
      context_(lane_.context()),
      channels_(context_, lane.reactor(), [this] { lane_.ensure_round(); }) {
  lane_.reactor().add(*this);
}

Host::~Host() {
  channels_.abandon();
  // The nodes go first, because regions and transfers point into the channels' memory.
  context_.remove_nodes();
}

Tenure* Host::tenure_of(const Address& address) const {
  const auto found = tenures_.find(address);
  return found == tenures_.end() ? nullptr : found->second.get();
}

Status Host::open_door(const std::string& name, std::optional<Address> address, UniqueFd listener) {
  if (!listener) {
    Result<UniqueFd> named = take_name(name);
    if (!named.ok()) return named.status();
    listener = std::move(*named);
  }
  // On a socket that has been yielded, this makes clients see this process's credentials.
  if (::listen(listener.get(), SOMAXCONN) != 0) {
    return system_failure(concat("cannot listen on the Unix socket @", name));
  }
  auto door = std::make_unique<Door>(*this, std::move(listener), address);
  doors_.emplace(name, std::move(door)).first->second->resume();
  return {};
}

Status Host::host(const Address& address, std::optional<TransportKind> wanted, UniqueFd listener) {
  if (hosts(address)) return {};
  if (Status prepared = lane_.prepare_to_host(); !prepared.ok()) return prepared;
  const std::string name = node_name(context_.settings().tcp_port, address);
  if (Status opened = open_door(name, address, std::move(listener)); !opened.ok()) {
    return opened.code() == EADDRINUSE ? Status(EEXIST, concat("another process hosts ", address))
                                       : opened;
  }
  lane_.update_time();
  const StandardNumbersReserved reserved;
  Status started = or_no_memory([&] {
    const Result<Node*> node = context_.open_node(address, wanted);
    if (node.ok()) tenures_.emplace(address, std::make_unique<Tenure>(**node, is_daemon_));
    return node.status();
  });
  if (!started.ok()) {
    context_.remove_node(address);
    doors_.erase(name);
  }
  return started;
}

Status Host::check_may_yield(const Tenure& tenure, const Request& request) const {
  const Settings& settings = context_.settings();
  if (is_daemon_) return {EADDRINUSE, "another rdsd hosts it"};
  if ((request.flags & kOnlyIfDaemons) != 0 && !tenure.belongs_to_daemon()) {
    return {EADDRINUSE, "no rdsd has hosted it"};
  }
  const auto refusal = [](std::string_view reason) {
    return Status(EADDRINUSE, concat("process ", ::getpid(), " (", program_invocation_short_name,
                                     ") hosts it, and ", reason));
  };
  if (settings.host == HostMode::kOnly) return refusal("has RDS_HOST=only");
  if (const Terms::Lack lack = request.terms.lack(context_.terms());
      lack != Terms::Lack::kNothing) {
    return refusal(concat("has another ", name_of(lack)));
  }
  if (tenure.is_recovering()) return changing_host();
  for (const auto& [id, socket] : tenure.node().sockets()) {
    // No process would bring such a socket to the next host.
    if (socket->is_closed()) return {EAGAIN, "a closed socket still lingers"};
    const Resident* holder = process_.find_resident(socket->label.inode);
    if (holder != nullptr && holder->uses_own_memory) {
      return refusal("uses one-sided operations on its own memory");
    }
  }
  return {};
}

Status Host::yield(const Address& address, const Request& request, UniqueFd& listener) {
  Tenure& tenure = *tenure_of(address);
  if (Status allowed = check_may_yield(tenure, request); !allowed.ok()) return allowed;
  const std::string name = node_name(context_.settings().tcp_port, address);
  for (const auto& [id, socket] : tenure.node().sockets()) {
    Resident* holder = process_.find_resident(socket->label.inode);
    if (holder == nullptr) continue;
    if (Status shared = holder->share(address).status(); !shared.ok()) return shared;
  }
  if (!tenure.wind_down()) return changing_host();
  for (const auto& [id, socket] : tenure.node().sockets()) {
    if (Channel* channel = find_channel(socket->label.inode)) channel->abandon();
  }
  process_.handle_yield(address);
  context_.remove_node(address);
  tenures_.erase(address);
  const auto door = doors_.extract(name);
  door.mapped()->watch.stop();
  listener = std::move(door.mapped()->listener);
  context_.log().info("rdsd has taken ", address, " over from this process");
  return {};
}

bool Host::wind_down() {
  bool is_done = true;
  for (const auto& [address, tenure] : tenures_) is_done &= !tenure->deeds() || tenure->wind_down();
  return is_done;
}

void Host::hang_up_on(const Address& address) {
  for (const auto& [key, session] : sessions_) {
    if (session->address() == address) session->hang_up();
  }
}

Status Host::offer(Daemon kind) {
  if (Status prepared = lane_.prepare_to_host(); !prepared.ok()) return prepared;
  Status opened = open_door(daemon_name(context_.settings(), kind), std::nullopt, {});
  hosts_on_demand_ |= opened.ok();
  is_transient_ |= opened.ok() && kind == Daemon::kTransient;
  return opened;
}

void Host::tell_leases(const LogLine& line) const {
  for (const Session& session : leases_) session.tell(line);
}

void Host::accept_clients(Door& door) {
  for (int i = 0; i < kAcceptsPerRound; ++i) {
    UniqueFd connection = open_descriptor([&] {
      return ::accept4(door.listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    });
    if (connection) {
      // A client that was only hung up on would take its host for dead.
      if (const Status admitted = or_no_memory([&] { return admit(connection, door); });
          !admitted.ok()) {
        Reply refusal;
        send_reply(connection.get(), refusal, admitted);
      }
      continue;
    }
    if (errno == EAGAIN) return;
    context_.log().warning("cannot accept a process that wants to attach: ", errno_text(errno));
    door.watch.stop();
    return door.pause.start(kPauseWithoutDescriptors);
  }
}

std::shared_ptr<Account> Host::account_of(const Credentials& client) {
  const std::pair key(client.uid, client.pid);
  if (const auto known = accounts_.find(key); known != accounts_.end()) return known->second.lock();
  const Settings& settings = context_.settings();
  std::shared_ptr<Account> account(
      new Account{settings.max_client_bytes, settings.max_client_sockets, client.uid},
      [this, key](const Account* unused) {
        accounts_.erase(key);
        delete unused;
      });
  accounts_.emplace(key, account);
  return account;
}

Status Host::refuse_untrusted() const {
  ++context_.counters().attach_refused;
  return {EACCES, concat("the address is hosted by user ", ::geteuid(),
                         ", and only that user and the host's RDS_ATTACH_GROUP may attach; give "
                         "both processes that setting, with a group that they share")};
}

Status Host::admit(UniqueFd& connection, const Door& door) {
  using enum Session::Trust;
  const Credentials client = Credentials::of_peer(connection.get());
  const bool is_trusted = client.is_trusted(process_.known_attach_group());
  const Session::Trust trust = is_trusted ? kFull : client.is_root() ? kRoot : kNone;
  if (trust == kNone && !door.address) return refuse_untrusted();
  const std::shared_ptr<Account> account = account_of(client);
  if (account->connections >= context_.settings().max_client_sockets + kSpareConnections) {
    ++context_.counters().limit_client;
    return {EMFILE, "the process has too many connections to its host"};
  }
  auto session =
      std::make_unique<Session>(*this, std::move(connection), account, trust, door.address);
  if (trust == kNone) {
    if (std::ranges::distance(strangers_) >= kMostStrangers) strangers_.front().hang_up();
    strangers_.push_back(*session);
  }
  Status started = or_no_memory([&] {
    std::unique_ptr<Session>& place = sessions_[session.get()];
    Status watched = session->start();
    if (watched.ok()) place = std::move(session);
    return watched;
  });
  if (started.ok()) return started;
  sessions_.erase(session.get());
  connection = session->take_connection();
  return started;
}

Status Host::check_terms(const Terms& demanded) const {
  const Terms& own = context_.terms();
  // The setting of a command that has ended must neither refuse nor restrict the next one.
  if (is_transient_ && channels_.empty() && leases_.empty() &&
      (own.lack(demanded) != Terms::Lack::kNothing ||
       demanded.lack(own) != Terms::Lack::kNothing)) {
    return {EAGAIN, "the transient rdsd is about to exit"};
  }
  const Terms::Lack lack = own.lack(demanded);
  if (lack == Terms::Lack::kNothing) return {};
  const char* has = lack == Terms::Lack::kAllow ? (own.allow_digest == 0 ? "none" : "another")
                    : own.uses_tls == 0         ? "no TLS"
                                                : "a wider RDS_TLS_EXEMPT";
  return {EPERM,
          concat(name_of(lack), " would be ignored: the address's host, process ", ::getpid(), " (",
                 program_invocation_short_name, "), has ", has, "; give both processes the same ",
                 name_of(lack), ", or use RDS_HOST=only on an address that has no host yet")};
}

void Host::serve_soon(Session& session) {
  if (!session.ListHook<>::is_linked()) ready_sessions_.push_back(session);
}

bool Host::poll() {
  // Sessions are served only after the round's hang-ups, so that a port is free for a bind that
  // followed a close.
  bool worked = !ready_sessions_.empty();
  while (!ready_sessions_.empty()) {
    Session& session = ready_sessions_.front();
    ready_sessions_.pop_front();
    if (session.serve()) continue;
    sessions_.erase(&session);
  }
  return channels_.poll() || worked;
}

bool Host::prepare_to_sleep() { return channels_.prepare_to_sleep(); }

}  // namespace librds::attach
