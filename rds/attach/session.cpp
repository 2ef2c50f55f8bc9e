#include "rds/attach/session.hpp"

#include <sys/epoll.h>
#include <unistd.h>

#include "rds/attach/host.hpp"
#include "rds/engine/no_memory.hpp"
#include "rds/socket/info.hpp"

namespace librds::attach {
namespace {

// So that a client which floods its connection delays nobody.
constexpr int kRequestsPerRound = 4;

}  // namespace

bool send_reply(int connection, Reply& reply, const Status& status,
                std::span<const int> descriptors) {
  clear_padding(reply);
  reply.error = status.code();
  std::string_view(status.text()).copy(reply.text.data(), reply.text.size() - 1);
  return send_packet(connection, std::as_bytes(std::span(&reply, 1)), descriptors);
}

Session::Session(Host& host, UniqueFd&& connection, std::shared_ptr<Account> account,
                 bool may_attach)
    : host_(host),
      number_(host.next_session_number()),
      connection_(std::move(connection)),
      watch_(host.engine().reactor(), [this](std::uint32_t) { host_.serve_soon(*this); }),
      account_(std::move(account)),
      may_attach_(may_attach) {
  ++account_->connections;
}

Status Session::start() { return watch_.start(connection_.get(), EPOLLIN); }

void Session::end() {
  if (channel_ != nullptr) channel_->handle_client_gone(number_);
}

void Session::hang_up() {
  ListHook<Channel>::unlink();
  channel_ = nullptr;
  may_attach_ = false;
  ::shutdown(connection_.get(), SHUT_RDWR);
}

void Session::tell(const LogLine& line) const {
  send_packet(connection_.get(), std::as_bytes(std::span(&line, 1)));
}

bool Session::serve() {
  for (int i = 0; i < kRequestsPerRound; ++i) {
    Request request;
    PassedDescriptors passed;
    const MutableBytes bytes = std::as_writable_bytes(std::span(&request, 1));
    const ssize_t size = channel_ == nullptr ? receive_packet(connection_.get(), bytes, passed)
                                             : receive_packet(connection_.get(), bytes);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    if (request.version != kVersion || size != sizeof request) {
      ++host_.engine().context().counters().attach_bad_client;
      Reply reply;
      send_reply(connection_.get(), reply,
                 {EPROTONOSUPPORT, "the attach protocol's versions differ"});
      return false;
    }
    if (request.operation != Operation::kWake) return answer(request, std::move(passed[0]));
    if (channel_ != nullptr) channel_->wake();
  }
  return true;
}

bool Session::answer(const Request& request, UniqueFd passed) {
  Reply reply{.host = host_.identity(), .session = number_};
  UniqueFd file;
  const bool had_channel = channel_ != nullptr;
  // The client waits for a reply, whatever happens.
  const Status status = or_no_memory([&] {
    return had_channel ? channel_->serve(request, reply, file)
                       : carry_out(request, std::move(passed), reply, file);
  });
  if (!had_channel && channel_ != nullptr) {
    channel_->describe(reply);
    const std::array<int, 2> both = channel_->descriptors();
    const std::size_t count = request.operation == Operation::kAdopt ? 2 : 1;
    if (send_reply(connection_.get(), reply, status, std::span(both).first(count))) return true;
    if (request.operation == Operation::kBind) channel_->unbind();
    return false;
  }
  const int fd = file.get();
  return send_reply(connection_.get(), reply, status, {&fd, file ? 1U : 0U});
}

Status Session::carry_out(const Request& request, UniqueFd passed, Reply& reply, UniqueFd& file) {
  if (request.operation == Operation::kDescribe)
    return describe(static_cast<int>(request.number), reply, file);
  if (!may_attach_) return not_trusted();
  ListHook<Lease>::unlink();
  if (request.operation == Operation::kHello) {
    host_.add_lease(*this);
    return {};
  }
  if (Status agreed = host_.check_allow(request.allow); !agreed.ok()) return agreed;
  if (request.operation == Operation::kHost && host_.hosts_on_demand()) {
    const std::optional<Address> address = checked(request.endpoint.address);
    if (!address) return {EINVAL, "the address cannot be bound"};
    return host_.host(*address, wanted_transport(request));
  }
  if (request.operation != Operation::kBind && request.operation != Operation::kAdopt) {
    return {EPROTO, "the host did not understand the request"};
  }
  if (!passed) return {EMFILE, "the host has no free descriptor; raise its `ulimit -n`"};
  const Result<Channel*> channel = request.operation == Operation::kBind
                                       ? host_.bind(request, std::move(passed), account_)
                                       : host_.adopt(passed, account_);
  if (!channel.ok()) return channel.status();
  channel_ = *channel;
  channel_->add_session(*this);
  return {};
}

Status Session::describe(int option, Reply& reply, UniqueFd& file) const {
  const std::vector<std::byte> records = describe_process(host_.library(), option);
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

Status not_trusted() {
  return {EACCES, concat("the address is hosted by user ", ::geteuid(),
                         ", and only that user and the host's RDS_ATTACH_GROUP may attach; give "
                         "both processes that setting, with a group that they share")};
}

}  // namespace librds::attach
