#include "rds/host/session.hpp"

#include <sys/epoll.h>
#include <unistd.h>

#include "rds/base/allocation.hpp"
#include "rds/host/host.hpp"

namespace librds::attach {
namespace {

// With this limit, a client that floods its connection delays nobody.
constexpr int kRequestsPerRound = 16;

bool attaches(Operation operation) {
  return operation == Operation::kBind || operation == Operation::kAdopt ||
         operation == Operation::kRejoin;
}

}  // namespace

bool send_reply(int connection, Reply& reply, const Status& status,
                std::span<const int> descriptors) {
  clear_padding(reply);
  reply.error = status.code();
  std::string_view(status.text()).copy(reply.text.data(), reply.text.size() - 1);
  return send_packet(connection, std::as_bytes(std::span(&reply, 1)), descriptors);
}

Session::Session(Host& host, UniqueFd&& connection, std::shared_ptr<Account> account, Trust trust,
                 std::optional<Address> address)
    : host_(host),
      connection_(std::move(connection)),
      watch_(host.lane().reactor(), [this](std::uint32_t) { host_.serve_soon(*this); }),
      account_(std::move(account)),
      trust_(trust),
      address_(address) {
  ++account_->connections;
}

Session::~Session() {
  --account_->connections;
  while (!inodes_.empty()) {
    const std::uint64_t inode = *inodes_.begin();
    forget(inode);
    if (Channel* channel = host_.find_channel(inode)) channel->remove_session(*this);
  }
}

Status Session::start() { return watch_.start(connection_.get(), EPOLLIN); }

void Session::hang_up() {
  has_hung_up_ = true;
  ListHook<Stranger>::unlink();
  ::shutdown(connection_.get(), SHUT_RDWR);
}

void Session::tell(const LogLine& line) const {
  send_packet(connection_.get(), std::as_bytes(std::span(&line, 1)));
}

void Session::tell_ended(std::uint64_t inode) {
  Reply notice{.operation = Operation::kEnded, .inode = inode};
  // A client that is hung up on rejoins its sockets, and finds out then.
  if (!send_reply(connection_.get(), notice, {})) hang_up();
}

void Session::forget(std::uint64_t inode) {
  if (inodes_.erase(inode) > 0) host_.lane().count_client(-1);
}

bool Session::serve() {
  for (int i = 0; i < kRequestsPerRound && !has_hung_up_; ++i) {
    Request request;
    PassedDescriptors passed;
    const ssize_t size =
        receive_packet(connection_.get(), std::as_writable_bytes(std::span(&request, 1)), passed);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    if (request.version != kVersion || size != sizeof request) {
      ++host_.lane().context().counters().attach_bad_client;
      Reply reply;
      send_reply(connection_.get(), reply,
                 {EPROTONOSUPPORT, "the attach protocol's versions differ"});
      return false;
    }
    if (request.operation != Operation::kWake) {
      if (!answer(request, std::move(passed))) return false;
    } else if (inodes_.contains(request.inode)) {
      host_.find_channel(request.inode)->wake();
    }
    // The next look would mostly find nothing, and the watch reports it if there is more.
    if (request.operation != Operation::kRejoin && inodes_.size() <= 1) break;
  }
  return !has_hung_up_;
}

bool Session::answer(const Request& request, PassedDescriptors passed) {
  Reply reply{.operation = request.operation,
              .id = request.id,
              .inode = request.inode,
              .host = host_.identity()};
  // The client waits for a reply, whatever happens.
  if (attaches(request.operation)) {
    const Result<Channel*> channel =
        or_no_memory([&] { return attach(request, std::move(passed)); });
    if (!channel.ok()) return send_reply(connection_.get(), reply, channel.status());
    if (join(**channel, request, reply)) return true;
    if (request.operation == Operation::kBind) (*channel)->close();
    return false;
  }
  UniqueFd file;
  const Status status =
      or_no_memory([&] { return carry_out(request, std::move(passed), reply, file); });
  const int fd = file.get();
  const bool is_sent = send_reply(connection_.get(), reply, status, {&fd, file ? 1U : 0U});
  if (request.operation == Operation::kYield && status.ok()) host_.hang_up_on(*address_);
  return is_sent;
}

Result<Channel*> Session::attach(const Request& request, PassedDescriptors passed) {
  if (!address_) return bad_request();
  const bool is_trusted = trust_ == Trust::kFull;
  if (request.operation == Operation::kBind && !is_trusted) return host_.refuse_untrusted();
  if (Status agreed = host_.check_terms(request.terms); !agreed.ok()) return agreed;
  if (!passed[request.operation == Operation::kRejoin ? 1 : 0]) {
    return Status(EMFILE, "the host has no free descriptor; raise its `ulimit -n`");
  }
  if (request.operation == Operation::kAdopt) return host_.adopt(*address_, passed[0].get());
  if (request.endpoint.address != *address_) return bad_request();
  if (request.operation == Operation::kBind) {
    return host_.bind(request, std::move(passed[0]), account_);
  }
  if (Channel* known = host_.find_channel(request.inode)) {
    // Holding the mailbox is the proof that the socket is the client's.
    const Result<std::uint64_t> inode = check_memory_file(passed[0].get(), 0);
    if (inode.ok() && *inode == known->mailbox()->inode() &&
        known->socket().local().address == *address_) {
      return known;
    }
    return bad_request();
  }
  Result<std::shared_ptr<Mailbox>> mailbox = Mailbox::open(passed[0]);
  if (!mailbox.ok()) return mailbox.status();
  return host_.restore(request, {std::move(*mailbox), std::move(passed[1]), nullptr, account_},
                       trust_ != Trust::kNone);
}

bool Session::join(Channel& channel, const Request& request, Reply& reply) {
  Socket& socket = channel.socket();
  reply.inode = socket.label.inode;
  const bool has_joined = try_allocating([&] {
    if (inodes_.insert(reply.inode).second) host_.lane().count_client(1);
    channel.add_session(*this);
  });
  if (!has_joined) return false;
  ListHook<Stranger>::unlink();
  ListHook<Lease>::unlink();
  token_ = request.token | 1;
  if (!std::exchange(has_deeds_, true)) {
    Reply notice{.operation = Operation::kDeeds};
    const std::span<const int> deeds = host_.tenure_of(*address_)->deeds()->descriptors();
    if (!send_reply(connection_.get(), notice, {}, deeds)) return false;
  }
  reply.transport = static_cast<std::uint32_t>(socket.transport());
  reply.local = socket.local();
  const std::array both{channel.mailbox()->file().get(), channel.descriptor().our_end()};
  const std::size_t count = request.operation == Operation::kAdopt  ? 2
                            : request.operation == Operation::kBind ? 1
                                                                    : 0;
  return send_reply(connection_.get(), reply, {}, std::span(both).first(count));
}

Status Session::carry_out(const Request& request, PassedDescriptors passed, Reply& reply,
                          UniqueFd& file) {
  if (request.operation > Operation::kWake) {
    if (!inodes_.contains(request.inode)) return unknown_socket();
    Channel& channel = *host_.find_channel(request.inode);
    if (request.operation != Operation::kOpenRing) return channel.serve(request, reply, file);
    if (trust_ == Trust::kNone) return Status(EBUSY, "only a trusted process can have a ring");
    return host_.open_ring(channel, account_->user, request, reply, file);
  }
  const bool needs_full_trust =
      request.operation == Operation::kHello || request.operation == Operation::kHost;
  // A daemon that has dropped its privileges may be the only one to hold the ledger.
  const bool brings_trusted_ledger =
      request.operation == Operation::kInherit && is_ledger_of_trusted_user(passed[0].get());
  if ((trust_ == Trust::kNone && !brings_trusted_ledger) ||
      (needs_full_trust && trust_ != Trust::kFull)) {
    return host_.refuse_untrusted();
  }
  switch (request.operation) {
    case Operation::kDescribe: return describe(static_cast<int>(request.number), reply, file);
    case Operation::kHello:
      if (!ListHook<Lease>::is_linked()) host_.add_lease(*this);
      return {};
    case Operation::kHost: {
      ListHook<Lease>::unlink();
      if (Status agreed = host_.check_terms(request.terms); !agreed.ok()) return agreed;
      if (!host_.hosts_on_demand()) return bad_request();
      const std::optional<Address> address = checked(request.endpoint.address);
      if (!address) return {EINVAL, "the address cannot be bound"};
      return host_.host(*address, wanted_transport(request));
    }
    case Operation::kYield: return address_ ? host_.yield(*address_, request, file) : bad_request();
    case Operation::kInherit: {
      if (!address_) return bad_request();
      const Result<std::shared_ptr<Deeds>> deeds = Deeds::from(std::move(passed));
      return deeds.ok() ? host_.tenure_of(*address_)->inherit(**deeds) : deeds.status();
    }
    default: return bad_request();
  }
}

Status Session::describe(int option, Reply& reply, UniqueFd& file) const {
  const std::vector<std::byte> records = host_.process().describe(option);
  if (records.empty()) return {};
  Result<UniqueFd> created = create_shared_file(records.size());
  if (!created.ok()) return created.status();
  if (::pwrite(created->get(), records.data(), records.size(), 0) !=
      static_cast<ssize_t>(records.size())) {
    return {ENOMEM, "the host cannot write its records"};
  }
  reply.value = records.size();
  file = std::move(*created);
  return {};
}

}  // namespace librds::attach
