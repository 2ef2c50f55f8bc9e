#include "rds/client/bind.hpp"

#include "rds/client/client.hpp"
#include "rds/client/daemon.hpp"
#include "rds/client/holding.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

// A host that is exiting can lose its name a moment before its ports.
constexpr int kTriesForBusyPort = 10;

Status ask_daemon(Client& client, Daemon kind, Request request, Time deadline) {
  const Settings& settings = client.lane().settings();
  request.terms = client.lane().context().terms();
  const std::optional<gid_t> group = client.known_attach_group();
  const Result<HostConnection> connection =
      HostConnection::open(daemon_name(settings, kind), request.endpoint.address);
  if (!connection.ok()) return connection.status();
  const Unlocked unlocked(client.lane().mutex());
  if (Status trusted = connection->check_host(group); !trusted.ok()) return trusted;
  return connection->ask(request, {}, deadline).status();
}

class Binder {
 public:
  Binder(OpenSocket& socket, const BindRequest& bind)
      : socket_(socket),
        client_(socket.client()),
        settings_(client_.lane().settings()),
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
      pause_before_retry(client_.lane());
    }
  }

 private:
  Status try_once() {
    if (client_.host().hosts(address_)) return bind_to_own_node();
    if (settings_.host != HostMode::kOnly) {
      Status attached = attach();
      if (attached.code() != ECONNREFUSED) return attached;
      const Status asked = ask_daemons();
      if (asked.ok()) attached = attach();
      if (asked.ok() && attached.code() != ECONNREFUSED) return attached;
      if (asked.ok()) return {EAGAIN, "the daemon has ended"};
      // The process that is about to take the address over will do as well as a daemon.
      if (asked.code() == ECONNREFUSED && is_changing_host()) return changing_host();
      // Under rds-run a daemon that refuses is obeyed, and only one that is out of reach is not.
      const bool may_host =
          asked.code() == ECONNREFUSED ? client_.may_host() : settings_.host != HostMode::kNever;
      if (!may_host || is_passing(asked)) return asked;
    }

    const Status hosted = client_.host().host(address_, bind_.transport);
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
    client_.lane().step();
    if (!client_.host().hosts(address_)) return changing_host();
    if (Status ready = client_.host().prepare_to_bind(bind_.local); !ready.ok()) return ready;
    Result<std::unique_ptr<Binding>> binding = bind_here(socket_, bind_);
    if (binding.ok()) finish(std::move(*binding));
    return binding.status();
  }

  Status attach() {
    // The lane may have been driven since the last look.
    if (client_.host().hosts(address_)) return changing_host();
    const std::shared_ptr<HostLink> link = HostLink::to(client_, {settings_.tcp_port, address_});
    if (Status connected = link->connect(); !connected.ok()) return connected;
    request_.operation = Operation::kBind;
    const std::uint64_t hosts_lost = link->hosts_lost();
    const int hidden_end = socket_.descriptor().our_end();
    Result<Answer> answer = link->ask(request_, HostLink::Patience::kLong, {&hidden_end, 1});
    if (!answer.ok()) return as_bind_failure(answer.status());

    Holding holding = holding_from(*answer, link, hosts_lost);
    Result<std::unique_ptr<MailboxPort>> port = open_port(socket_, holding);
    if (!port.ok()) {
      // The host is told, so that it keeps no port for a socket whose bind has failed.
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
    for (const Daemon kind : daemons_to_ask(settings_)) {
      const Status asked = ask_daemon(client_, kind, request_, deadline_);
      if (asked.code() != ECONNREFUSED && asked.code() != EACCES) return as_bind_failure(asked);
    }
    return {ECONNREFUSED, concat("no process hosts ", address_,
                                 ", and RDS_HOST=never rules out hosting it here; start rdsd",
                                 settings_.uses_tls()      ? " with the same RDS_TLS_*"
                                 : settings_.allow.empty() ? ""
                                                           : " with the same RDS_ALLOW")};
  }

  // ENOPROTOOPT is for a transport that the caller itself chose.
  Status as_bind_failure(const Status& failure) const {
    if (failure.code() != ENOPROTOOPT || bind_.transport) return failure;
    return {EADDRNOTAVAIL, concat("RDS_TRANSPORT cannot be met by the host: ", failure.text())};
  }

  OpenSocket& socket_;
  Client& client_;
  const Settings& settings_;
  const BindRequest& bind_;
  Address address_;
  Request request_;
  Time deadline_ = clock_now() + kPatienceForBind;
  Time heirs_deadline_ = clock_now() + kTimeForHeirs;
  int busy_tries_ = 0;
};

}  // namespace

Status bind_anywhere(OpenSocket& socket, const BindRequest& request) {
  Client& client = socket.client();
  if (client.lane().settings().transport != TransportMode::kLoop) {
    if (Status checked = client.attach_group().status(); !checked.ok()) return checked;
    Status placed = client.place_address(request.local.address, socket.descriptor().our_end());
    return placed.ok() ? Binder(socket, request).run() : placed;
  }
  // The port's last holder may have gone a moment ago, without rds_close.
  client.lane().step();
  Result<std::unique_ptr<Binding>> binding = bind_here(socket, request);
  if (binding.ok()) socket.set_binding(std::move(*binding));
  return binding.status();
}

}  // namespace librds::attach
