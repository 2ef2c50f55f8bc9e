#include "rds/attach/host.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "rds/core/node.hpp"
#include "rds/engine/no_memory.hpp"
#include "rds/socket/library.hpp"

namespace librds::attach {
namespace {

constexpr int kAcceptsPerRound = 16;
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{100};
// While other channels keep the host busy, one that has been quiet this long stops being polled.
constexpr std::chrono::milliseconds kQuietBeforeSleep{2};
// Leases and questions need connections too, and a refused socket deserves its own words.
constexpr std::uint32_t kSpareConnections = 16;

// Anything else could make the host block, or write where the client cannot.
bool is_unix_packet_socket(int fd) {
  const auto option = [fd](int name) {
    int value = -1;
    socklen_t length = sizeof value;
    ::syscall(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &length);
    return value;
  };
  return option(SO_DOMAIN) == AF_UNIX && option(SO_TYPE) == SOCK_SEQPACKET;
}

}  // namespace

struct Host::Door {
  Door(Host& host, UniqueFd socket)
      : listener(std::move(socket)),
        watch(host.engine_.reactor(), [&host, this](std::uint32_t) { host.accept_clients(*this); }),
        pause(host.context_.timers(), [this] { resume(); }) {}

  void resume() {
    if (!watch.start(listener.get(), EPOLLIN).ok()) pause.start(kPauseWithoutDescriptors);
  }

  UniqueFd listener;
  Watch watch;
  Timer pause;
};

Host::Host(Library& library)
    : library_(library),
      engine_(library.engine()),
      context_(engine_.context()),
      identity_(context_.random()) {
  engine_.reactor().add(*this);
}

Host::~Host() {
  // First, because regions and transfers point into the channels' memory.
  context_.remove_nodes();
}

bool Host::hosts(const Address& address) const {
  return doors_.contains(node_name(context_.settings().tcp_port, address));
}

Status Host::open_door(const std::string& name) {
  Result<UniqueFd> listener = listen_on(name);
  if (!listener.ok()) return listener.status();
  doors_.emplace(name, std::make_unique<Door>(*this, std::move(*listener))).first->second->resume();
  return {};
}

Status Host::host(const Address& address, std::optional<TransportKind> wanted) {
  if (hosts(address)) return {};
  if (Status prepared = engine_.prepare_to_host(); !prepared.ok()) return prepared;
  const std::string name = node_name(context_.settings().tcp_port, address);
  if (Status opened = open_door(name); !opened.ok()) {
    return opened.code() == EADDRINUSE ? Status(EEXIST, concat("another process hosts ", address))
                                       : opened;
  }
  engine_.update_time();
  const StandardNumbersReserved reserved;
  Status started = or_no_memory([&] { return context_.open_node(address, wanted).status(); });
  if (!started.ok()) doors_.erase(name);
  return started;
}

Status Host::offer(Daemon kind) {
  if (Status prepared = engine_.prepare_to_host(); !prepared.ok()) return prepared;
  Status opened = open_door(daemon_name(context_.settings(), kind));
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
      if (const Status admitted = or_no_memory([&] { return admit(connection); }); !admitted.ok()) {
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
  std::shared_ptr<Account> account(new Account, [this, key](const Account* unused) {
    accounts_.erase(key);
    delete unused;
  });
  accounts_.emplace(key, account);
  return account;
}

Status Host::admit(UniqueFd& connection) {
  const Credentials client = Credentials::of_peer(connection.get());
  const bool is_trusted = client.is_trusted(library_.known_attach_group());
  if (!is_trusted && !client.is_root()) {
    ++context_.counters().attach_refused;
    return not_trusted();
  }
  const std::shared_ptr<Account> account = account_of(client);
  if (account->connections >= context_.settings().max_client_sockets + kSpareConnections) {
    ++context_.counters().limit_client;
    return {EMFILE, "the process has too many connections to its host"};
  }
  auto session = std::make_unique<Session>(*this, std::move(connection), account, is_trusted);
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

Status Host::check_allow(std::uint64_t clients_digest) const {
  const std::uint64_t digest = allow_digest(context_.settings());
  if (clients_digest == digest) return {};
  // The setting of a command that has ended must neither refuse nor restrict the next one.
  if (is_transient_ && channels_.empty() && leases_.empty()) {
    return {EAGAIN, "the transient rdsd is about to exit"};
  }
  if (clients_digest == 0) return {};
  return {EPERM,
          concat("RDS_ALLOW would be ignored: the address's host, process ", ::getpid(), " (",
                 program_invocation_short_name, "), has ", digest == 0 ? "none" : "another",
                 "; give both processes the same RDS_ALLOW, or use RDS_HOST=only on an "
                 "address that has no host yet")};
}

Result<Channel::Parts> Host::make_parts(UniqueFd hidden_end, std::shared_ptr<Account> account) {
  const Settings& settings = context_.settings();
  if (account->sockets >= settings.max_client_sockets) {
    ++context_.counters().limit_client;
    return Status(EMFILE,
                  "the process has RDS_MAX_CLIENT_SOCKETS at its host; raise that setting there");
  }
  if (account->bytes + kChannelSize > settings.max_client_bytes) {
    ++context_.counters().limit_client;
    return Status(ENOMEM,
                  "the process holds RDS_MAX_CLIENT_BYTES at its host; raise that setting there");
  }
  Result<UniqueFd> file = create_shared_file(kChannelSize);
  if (!file.ok()) return file.status();
  Result<ChannelMemory> memory = ChannelMemory::map(file->get());
  if (!memory.ok()) return memory.status();
  return Channel::Parts{std::move(*file), std::move(*memory), std::move(hidden_end),
                        std::move(account)};
}

Result<Channel*> Host::add_channel(Socket& socket, Channel::Parts parts) {
  const bool has_owner = parts.owner != nullptr;
  const std::uint64_t inode = socket.label.inode;
  // The place comes first, because a channel that exists has changed its socket.
  const Status added = or_no_memory([&] {
    std::unique_ptr<Channel>& place = channels_[inode];
    place = std::make_unique<Channel>(*this, socket, std::move(parts));
    return place->watch_holders();
  });
  if (!added.ok()) {
    channels_.erase(inode);
    if (!has_owner) socket.close();
    return added;
  }
  ++context_.counters().attach_accepted;
  engine_.count_client(1);
  return channels_[inode].get();
}

Result<Channel*> Host::bind(const Request& request, UniqueFd hidden_end,
                            std::shared_ptr<Account> account) {
  const std::optional<Address> address = checked(request.endpoint.address);
  if (!address || !hosts(*address) || !is_unix_packet_socket(hidden_end.get()) ||
      channels_.contains(request.inode)) {
    ++context_.counters().attach_bad_client;
    return Status(EPROTO, "the host did not understand the request");
  }
  Result<Channel::Parts> parts = make_parts(std::move(hidden_end), std::move(account));
  if (!parts.ok()) return parts.status();
  const StandardNumbersReserved reserved;
  const Result<Socket*> socket = context_.bind({{*address, request.endpoint.port},
                                                wanted_transport(request),
                                                limited(request.options, context_.settings())});
  if (!socket.ok()) return socket.status();
  (*socket)->label.inode = request.inode;
  return add_channel(**socket, std::move(*parts));
}

Result<Channel*> Host::adopt(const UniqueFd& their_end, std::shared_ptr<Account> account) {
  // Holding the descriptor is the proof that the socket is the client's.
  const Status unknown(EHOSTDOWN, "the host does not have the socket");
  if (!is_unix_packet_socket(their_end.get())) return unknown;
  const Result<std::uint64_t> inode = socket_inode(their_end.get());
  if (!inode.ok()) return unknown;
  if (const auto found = channels_.find(*inode); found != channels_.end()) {
    return found->second->is_closed() ? Result<Channel*>(unknown) : found->second.get();
  }

  OpenSocket* owner = library_.table().find_by_inode(*inode);
  if (owner == nullptr || owner->port() == nullptr || !owner->binding()->is_hosted_here())
    return unknown;
  UniqueFd hidden_end(::fcntl(owner->descriptor().our_end(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!hidden_end) return system_failure("the host cannot duplicate a descriptor");
  Result<Channel::Parts> parts = make_parts(std::move(hidden_end), std::move(account));
  if (!parts.ok()) return parts.status();
  parts->owner = owner;
  return add_channel(static_cast<Socket&>(*owner->port()), std::move(*parts));
}

void Host::serve_soon(Session& session) {
  if (!session.ListHook<>::is_linked()) ready_sessions_.push_back(session);
}

void Host::poll_channel(Channel& channel) {
  awake_channels_.push_back(channel);
  engine_.ensure_round();
}

void Host::remove_channel(std::uint64_t inode) {
  const auto removed = channels_.extract(inode);
  removed.mapped()->disconnect();
  engine_.count_client(-1);
}

bool Host::poll() {
  // Only now, after the round's hang-ups, so that a port is free for a bind that followed a close.
  bool worked = !ready_sessions_.empty();
  while (!ready_sessions_.empty()) {
    Session& session = ready_sessions_.front();
    ready_sessions_.pop_front();
    if (session.serve()) continue;
    session.end();
    sessions_.erase(&session);
  }
  for (auto next = awake_channels_.begin(); next != awake_channels_.end();) {
    Channel& channel = *next++;
    if (channel.poll()) {
      worked = true;
    } else if (context_.now() - channel.last_active() > kQuietBeforeSleep) {
      channel.go_to_sleep();
    }
  }
  return worked;
}

bool Host::prepare_to_sleep() {
  for (auto next = awake_channels_.begin(); next != awake_channels_.end();) (next++)->go_to_sleep();
  return awake_channels_.empty();
}

}  // namespace librds::attach
