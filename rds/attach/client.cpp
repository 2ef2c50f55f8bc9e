#include "rds/attach/client.hpp"

#include "rds/attach/attached_port.hpp"
#include "rds/attach/host.hpp"
#include "rds/engine/clock.hpp"
#include "rds/socket/library.hpp"

namespace librds::attach {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPatienceForBind = 30s;
constexpr Duration kRetryPause = 5ms;
// A host that is exiting can lose its name a moment before its ports.
constexpr int kTriesForBusyPort = 10;

// A host that has just started, or is just ending, does these for a moment.
bool is_passing(const Status& failure) {
  return failure.code() == ECONNRESET || failure.code() == EEXIST || failure.code() == EAGAIN;
}

struct Exchange {
  HostConnection connection;
  Answer answer;
};

Result<Exchange> ask_by_name(Library& library, const std::string& name, Request request, int passed,
                             Time deadline) {
  request.allow = allow_digest(library.engine().settings());
  // Only a bind fails for a group that does not exist.
  static_cast<void>(library.attach_group());
  const std::optional<gid_t> group = library.known_attach_group();
  Result<HostConnection> connection = HostConnection::open(name);
  if (!connection.ok()) return connection.status();
  const Unlocked unlocked(Library::mutex());
  if (Status trusted = connection->check_host(group); !trusted.ok()) return trusted;
  Result<Answer> answer = connection->ask(request, passed, deadline);
  if (!answer.ok()) return answer.status();
  return Exchange{std::move(*connection), std::move(*answer)};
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
    if (wanted) {
      request_.flags = kHasTransport;
      request_.number = static_cast<std::uint32_t>(*wanted);
    }
  }

  Result<std::unique_ptr<Binding>> run() {
    for (;;) {
      Result<std::unique_ptr<Binding>> bound = try_once();
      if (!is_passing(bound.status())) return bound;
      if (clock_now() >= deadline_) {
        return Status(EADDRINUSE, concat("the process that claims to host ", address_,
                                         " does not take connections"));
      }
      const Unlocked unlocked(Library::mutex());
      std::this_thread::sleep_for(kRetryPause);
    }
  }

 private:
  Result<std::unique_ptr<Binding>> try_once() {
    if (library_.host().hosts(address_)) return bind_here(socket_, bind_);
    if (settings_.host != HostMode::kOnly) {
      Result<std::unique_ptr<Binding>> attached = attach();
      if (attached.status().code() != ECONNREFUSED) return attached;
      const Status asked = ask_daemons();
      if (asked.ok()) attached = attach();
      if (asked.ok() && attached.status().code() != ECONNREFUSED) return attached;
      if (asked.ok()) return Status(EAGAIN, "the daemon has ended");
      if (settings_.host == HostMode::kNever || is_passing(asked)) return asked;
    }

    const Status hosted = library_.host().host(address_, bind_.transport);
    if (hosted.ok()) return bind_here(socket_, bind_);
    if (hosted.code() == EEXIST && settings_.host == HostMode::kOnly) {
      return Status(EADDRINUSE,
                    concat(hosted.text(), ", and RDS_HOST=only rules out attaching to it"));
    }
    if (hosted.code() == EADDRINUSE && ++busy_tries_ < kTriesForBusyPort)
      return Status(EAGAIN, "the port is busy");
    return hosted;
  }

  Result<std::unique_ptr<Binding>> attach() {
    request_.operation = Operation::kBind;
    Result<Exchange> exchange = ask_by_name(library_, node_name(settings_.tcp_port, address_),
                                            request_, socket_.descriptor().our_end(), deadline_);
    if (!exchange.ok()) return as_bind_failure(exchange.status());
    return AttachedPort::create(socket_, std::move(exchange->connection), exchange->answer, true);
  }

  Status ask_daemons() {
    request_.operation = Operation::kHost;
    for (const Daemon kind : {Daemon::kService, Daemon::kTransient}) {
      if (kind == Daemon::kTransient && settings_.host != HostMode::kNever) break;
      const Status asked =
          ask_by_name(library_, daemon_name(settings_, kind), request_, -1, deadline_).status();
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
  int busy_tries_ = 0;
};

}  // namespace

Result<std::unique_ptr<Binding>> bind_anywhere(OpenSocket& socket, const BindRequest& request) {
  const Settings& settings = socket.library().engine().settings();
  if (settings.transport == TransportMode::kLoop) return bind_here(socket, request);
  if (Status checked = socket.library().attach_group().status(); !checked.ok()) return checked;
  Result<std::unique_ptr<Binding>> binding = Binder(socket, request).run();
  if (!binding.ok()) return binding;
  const SocketName name{settings.tcp_port, (*binding)->port()->local()};
  socket.descriptor().set_name(name.to_string(socket.inode()));
  if (socket.options.connected && !(*binding)->is_hosted_here()) {
    (*binding)->show_connected(*socket.options.connected);
  }
  return binding;
}

Result<OpenSocket*> adopt(Library& library, int fd, std::uint64_t inode,
                          const OpenSocket* inherited) {
  const std::optional<SocketName> name = SocketName::parse(Descriptor::name_at_other_end(fd));
  if (!name && inherited == nullptr)
    return Status(ENOTSOCK, "the descriptor did not come from rds_socket");
  Result<Exchange> exchange =
      Status(EHOSTDOWN, "a socket on the loop transport stays with its process");
  if (name) {
    exchange = ask_by_name(library, node_name(name->tcp_port, name->local.address),
                           {.operation = Operation::kAdopt}, fd, clock_now() + kPatienceForBind);
  }
  const int code = exchange.status().code();
  if (!exchange.ok() && code != EHOSTDOWN && code != ECONNREFUSED && code != ECONNRESET)
    return exchange.status();
  // Another thread may have done the same meanwhile.
  if (OpenSocket* known = library.table().find_by_inode(inode)) return known;

  UniqueFd hidden_end = exchange.ok() ? std::move(exchange->answer.descriptors[1]) : UniqueFd();
  const SocketRef socket =
      new OpenSocket(library, {std::move(hidden_end), std::make_shared<DescriptorState>()}, inode);
  if (inherited != nullptr) {
    socket->options = inherited->options;
    socket->was_hosted_before_bulk_close = inherited->was_hosted_before_bulk_close;
  }
  if (name) socket->options.local = name->local;
  if (exchange.ok()) {
    const Reply& reply = exchange->answer.reply;
    socket->options.port = reply.options;
    if (reply.connected.address.is_unicast()) socket->options.connected = reply.connected;
    if (Status watched = socket->watch_holders(); !watched.ok()) return watched;
    auto binding =
        AttachedPort::create(*socket, std::move(exchange->connection), exchange->answer, false);
    if (!binding.ok()) return binding.status();
    socket->set_binding(std::move(*binding));
  }
  library.table().add(*socket);
  library.table().add_descriptor(fd, *socket);
  return socket.get();
}

}  // namespace librds::attach
