#include "rds/attach/client.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rds/attach/host.hpp"
#include "rds/attach/inheritance.hpp"
#include "rds/attach/mailbox_port.hpp"
#include "rds/engine/clock.hpp"
#include "rds/engine/no_memory.hpp"
#include "rds/socket/library.hpp"

namespace librds::attach {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPatienceForBind = 30s;
constexpr Duration kRetryPause = 5ms;
// An address that has heirs and no host gets one this soon, unless none of them may host.
constexpr Duration kTimeForHeirs = 1s;
// A host that is exiting can lose its name a moment before its ports.
constexpr int kTriesForBusyPort = 10;

// A host that has just started, or is just ending, does these for a moment.
bool is_passing(const Status& failure) {
  return failure.code() == ECONNRESET || failure.code() == EEXIST || failure.code() == EAGAIN;
}

void pause_before_retry() {
  const Unlocked unlocked(Library::mutex());
  std::this_thread::sleep_for(kRetryPause);
}

Status ask_daemon(Library& library, Daemon kind, Request request, Time deadline) {
  const Settings& settings = library.engine().settings();
  request.allow = allow_digest(settings);
  const std::optional<gid_t> group = library.known_attach_group();
  const Result<HostConnection> connection = HostConnection::open(daemon_name(settings, kind));
  if (!connection.ok()) return connection.status();
  const Unlocked unlocked(Library::mutex());
  if (Status trusted = connection->check_host(group); !trusted.ok()) return trusted;
  return connection->ask(request, {}, deadline).status();
}

// What a process needs in order to hold a bound socket.
struct Holding {
  InheritedSocket socket;
  std::shared_ptr<HostLink> link;
  // How many hosts the link had lost when its host gave this out, if it did.
  std::optional<std::uint64_t> joined_after;
};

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
    auto port = std::make_unique<MailboxPort>(socket, holding.link, *mailbox, holding.socket.local,
                                              holding.socket.transport);
    socket.descriptor().use_state(descriptor_state_in(*mailbox));
    return port;
  });
}

// The socket has to have its binding and its name by now, because this may make a channel for it.
void join(MailboxPort& port, const Holding& holding) {
  if (holding.joined_after == holding.link->hosts_lost()) return holding.link->add_joined(port);
  holding.link->add_to_rejoin(port);
}

class Binder {
 public:
  Binder(OpenSocket& socket, const BindRequest& bind)
      : socket_(socket),
        library_(socket.library()),
        settings_(library_.engine().settings()),
        bind_(bind),
        address_(bind.local.address),
        request_{.inode = socket.inode(), .endpoint = bind.local, .options = bind.options} {
    // This process's RDS_TRANSPORT holds for its sockets, whatever the host's is.
    std::optional<TransportKind> wanted = bind.transport;
    if (!wanted && settings_.transport != TransportMode::kAuto) {
      wanted =
          settings_.transport == TransportMode::kRdma ? TransportKind::kRdma : TransportKind::kTcp;
    }
    if (wanted) set_transport(request_, *wanted);
  }

  Status run() {
    for (;;) {
      Status bound = try_once();
      if (!is_passing(bound)) return bound;
      if (clock_now() >= deadline_) {
        return Status(EADDRINUSE, concat("the process that claims to host ", address_,
                                         " does not take connections"));
      }
      pause_before_retry();
    }
  }

 private:
  Status try_once() {
    if (library_.host().hosts(address_)) return bind_to_own_node();
    if (settings_.host != HostMode::kOnly) {
      Status attached = attach();
      if (attached.code() != ECONNREFUSED) return attached;
      const Status asked = ask_daemons();
      if (asked.ok()) attached = attach();
      if (asked.ok() && attached.code() != ECONNREFUSED) return attached;
      if (asked.ok()) return {EAGAIN, "the daemon has ended"};
      // The process that is about to take the address over will do as well as a daemon.
      if (asked.code() == ECONNREFUSED && is_changing_host()) return changing_host();
      if (settings_.host == HostMode::kNever || is_passing(asked)) return asked;
    }

    const Status hosted = library_.host().host(address_, bind_.transport);
    if (hosted.ok()) return bind_to_own_node();
    if (hosted.code() == EEXIST && settings_.host == HostMode::kOnly) {
      return Status(EADDRINUSE,
                    concat(hosted.text(), ", and RDS_HOST=only rules out attaching to it"));
    }
    if (hosted.code() == EADDRINUSE && ++busy_tries_ < kTriesForBusyPort)
      return Status(EAGAIN, "the port is busy");
    return hosted;
  }

  bool is_changing_host() const {
    return clock_now() < heirs_deadline_ && has_heirs(settings_.tcp_port, address_);
  }

  void finish(std::unique_ptr<Binding> binding) {
    const SocketName name{settings_.tcp_port, binding->port()->local()};
    socket_.descriptor().set_name(name.to_string(socket_.inode()));
    socket_.set_binding(std::move(binding));
  }

  Status bind_to_own_node() {
    // A node that has just started may have timers, and a take-over may be due.
    library_.engine().step();
    if (!library_.host().hosts(address_)) return changing_host();
    if (Status ready = library_.host().prepare_to_bind(bind_.local); !ready.ok()) return ready;
    Result<std::unique_ptr<Binding>> binding = bind_here(socket_, bind_);
    if (binding.ok()) finish(std::move(*binding));
    return binding.status();
  }

  Status attach() {
    // The engine may have been driven since the last look.
    if (library_.host().hosts(address_)) return changing_host();
    const std::shared_ptr<HostLink> link = HostLink::to(library_, {settings_.tcp_port, address_});
    if (Status connected = link->connect(); !connected.ok()) return connected;
    request_.operation = Operation::kBind;
    const std::uint64_t hosts_lost = link->hosts_lost();
    const int hidden_end = socket_.descriptor().our_end();
    Result<Answer> answer = link->ask(request_, HostLink::Patience::kLong, {&hidden_end, 1});
    if (!answer.ok()) return as_bind_failure(answer.status());

    Holding holding = holding_from(*answer, link, hosts_lost);
    Result<std::unique_ptr<MailboxPort>> port = open_port(socket_, holding);
    if (!port.ok()) {
      // Or the host would keep the port for a socket whose bind has failed.
      static_cast<void>(link->ask({.operation = Operation::kUnbind, .inode = socket_.inode()},
                                  HostLink::Patience::kBrief));
      return port.status();
    }
    MailboxPort& bound = **port;
    if (socket_.options.connected) {
      bound.mailbox()->show_settings(bind_.options, *socket_.options.connected);
    }
    finish(std::move(*port));
    join(bound, holding);
    if (socket_.options.connected) bound.let_host_catch_up();
    return {};
  }

  Status ask_daemons() {
    request_.operation = Operation::kHost;
    for (const Daemon kind : {Daemon::kService, Daemon::kTransient}) {
      if (kind == Daemon::kTransient && settings_.host != HostMode::kNever) break;
      const Status asked = ask_daemon(library_, kind, request_, deadline_);
      if (asked.code() != ECONNREFUSED && asked.code() != EACCES) return as_bind_failure(asked);
    }
    return {ECONNREFUSED, concat("no process hosts ", address_,
                                 ", and RDS_HOST=never rules out hosting it here; start rdsd",
                                 settings_.allow.empty() ? "" : " with the same RDS_ALLOW")};
  }

  // ENOPROTOOPT is for a transport that the caller itself chose.
  Status as_bind_failure(const Status& failure) const {
    if (failure.code() != ENOPROTOOPT || bind_.transport) return failure;
    return {EADDRNOTAVAIL, concat("RDS_TRANSPORT cannot be met by the host: ", failure.text())};
  }

  OpenSocket& socket_;
  Library& library_;
  const Settings& settings_;
  const BindRequest& bind_;
  Address address_;
  Request request_;
  Time deadline_ = clock_now() + kPatienceForBind;
  Time heirs_deadline_ = clock_now() + kTimeForHeirs;
  int busy_tries_ = 0;
};

UniqueFd duplicate(int fd) {
  return open_descriptor(
      [fd] { return static_cast<int>(::syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0)); });
}

Result<Holding> ask_for_socket(Library& library, int fd, const NodeKey& node) {
  const std::shared_ptr<HostLink> link = HostLink::to(library, node);
  if (link->is_hosted_here()) {
    const Result<Channel*> found = library.host().adopt(node.second, fd);
    if (!found.ok()) return found.status();
    Channel& channel = **found;
    return Holding{
        {channel.socket().local(), channel.socket().transport(),
         duplicate(channel.mailbox()->file().get()), duplicate(channel.descriptor().our_end())},
        link};
  }
  link->trust_maker_of(fd);
  if (Status connected = link->connect(); !connected.ok()) return connected;
  const std::uint64_t hosts_lost = link->hosts_lost();
  Result<Answer> answer =
      link->ask({.operation = Operation::kAdopt}, HostLink::Patience::kLong, {&fd, 1});
  if (!answer.ok()) return answer.status();
  return holding_from(*answer, link, hosts_lost);
}

// EHOSTDOWN if the socket has ended.
Result<Holding> find_socket(Library& library, int fd, std::uint64_t inode,
                            const std::optional<SocketName>& name) {
  if (!name) return Status(EHOSTDOWN, "a socket on the loop transport stays with its process");
  const Address& address = name->local.address;
  const NodeKey node{name->tcp_port, address};
  if (std::optional<InheritedSocket> inherited = take_inherited_socket(inode)) {
    Holding holding{std::move(*inherited), HostLink::to(library, node)};
    holding.link->trust_maker_of(fd);
    Result<std::shared_ptr<Deeds>> deeds = Deeds::from(take_inherited_deeds(node));
    if (deeds.ok()) holding.link->inherit(std::move(*deeds));
    return holding;
  }
  // Only a bind fails for a group that does not exist.
  static_cast<void>(library.attach_group());
  for (const Time start = clock_now();; pause_before_retry()) {
    Result<Holding> holding = ask_for_socket(library, fd, node);
    const bool has_no_host = holding.status().code() == ECONNREFUSED;
    if (!has_no_host && !is_passing(holding.status())) return holding;
    if (clock_now() - start >= (has_no_host ? kTimeForHeirs : kPatienceForBind) ||
        (has_no_host && !has_heirs(name->tcp_port, address))) {
      return Status(EHOSTDOWN, "the address has no host");
    }
  }
}

}  // namespace

Status bind_anywhere(OpenSocket& socket, const BindRequest& request) {
  Library& library = socket.library();
  if (library.engine().settings().transport != TransportMode::kLoop) {
    if (Status checked = library.attach_group().status(); !checked.ok()) return checked;
    return Binder(socket, request).run();
  }
  // The port's last holder may have gone a moment ago, without rds_close.
  library.engine().step();
  Result<std::unique_ptr<Binding>> binding = bind_here(socket, request);
  if (binding.ok()) socket.set_binding(std::move(*binding));
  return binding.status();
}

Result<OpenSocket*> adopt(Library& library, int fd, std::uint64_t inode,
                          const OpenSocket* inherited) {
  const std::optional<SocketName> name = SocketName::parse(Descriptor::name_at_other_end(fd));
  if (!name && inherited == nullptr)
    return Status(ENOTSOCK, "the descriptor did not come from rds_socket");
  Result<Holding> holding = find_socket(library, fd, inode, name);
  if (!holding.ok() && holding.status().code() != EHOSTDOWN) return holding.status();
  // Another thread may have done the same meanwhile.
  if (OpenSocket* known = library.table().find_by_inode(inode)) return known;

  UniqueFd hidden_end = holding.ok() ? std::move(holding->socket.hidden_end) : UniqueFd();
  const SocketRef socket =
      new OpenSocket(library, {std::move(hidden_end), std::make_shared<DescriptorState>()}, inode);
  if (inherited != nullptr) {
    socket->options = inherited->options;
    socket->was_hosted_before_bulk_close = inherited->was_hosted_before_bulk_close;
  }
  if (name) socket->options.local = name->local;
  MailboxPort* port = nullptr;
  if (holding.ok()) {
    if (Status watched = socket->watch_holders(); !watched.ok()) return watched;
    Result<std::unique_ptr<MailboxPort>> opened = open_port(*socket, *holding);
    if (!opened.ok()) return opened.status();
    port = opened->get();
    const MailboxPage::Holders& shown = port->mailbox()->page().holders;
    socket->options.port = copy_of(shown.options);
    if (const Endpoint peer = copy_of(shown.connected); peer.address.is_unicast()) {
      socket->options.connected = peer;
    }
    socket->set_binding(std::move(*opened));
  }
  library.table().add(*socket);
  if (port != nullptr) join(*port, *holding);
  library.table().add_descriptor(fd, *socket);
  return socket.get();
}

}  // namespace librds::attach
