#include "tests/sim/take_over/host_process.hpp"

#include <unistd.h>

#include "rds/attach/control_socket.hpp"

namespace librds::sim {
namespace {

using namespace std::chrono_literals;

Settings host_settings(World& world) {
  Settings settings;
  settings.transport = TransportMode::kTcp;
  settings.tcp_port = private_tcp_port();
  settings.max_peers = 64;
  settings.max_unacked_packets = world.dice.one_of({0, 2, 8});
  settings.log = world.trace.is_on() ? LogLevel::kDebug : LogLevel::kOff;
  return settings;
}

Context::Start host_start(World& world) {
  // The wall clock may have been set back since the last host took its numbers from it.
  const std::chrono::days day(world.dice.one_of({20'000, 20'000, 19'999, 20'001}));
  return {world.now, day + world.now.time_since_epoch(), world.dice.roll()};
}

}  // namespace

std::uint16_t private_tcp_port() {
  static const auto port_and_name = [] {
    for (unsigned tries = 0; tries < 1000; ++tries) {
      const auto candidate = static_cast<std::uint16_t>(20'000 + (::getpid() + tries) % 40'000);
      Result<UniqueFd> name = attach::take_name(concat("librds/", candidate, "/simulator"));
      if (name.ok()) return std::pair(candidate, std::move(*name));
    }
    throw Violation("cannot take an abstract Unix name");
  }();
  return port_and_name.first;
}

HostProcess::HostProcess(World& world, Medium& medium, const Address& address,
                         std::function<void()> before_write)
    : world_(world),
      medium_(medium),
      address_(address),
      started_(world.now),
      trap_(std::move(before_write),
            [this] {
              world_.trace("FAULT the host of ", address_, " is killed");
              medium_.set_muted(true);
            }),
      context_(host_settings(world), host_start(world),
               [&world](LogLevel, std::string_view line) { world.trace("    log: ", line); }),
      attachment_(medium.attach(context_, address)) {
  world.trace(address, " has a new host");
  context_.add_transport(TransportKind::kLoop, loop_);
  const Status opened = reactor_.open();
  require(opened.ok(), opened.text());
  const Result<Node*> node = context_.open_node(address);
  require(node.ok(), address, " cannot listen: ", node.status().text());
  tenure_.emplace(**node, false);
}

HostProcess::~HostProcess() {
  trap_([this] {
    channels_.abandon();
    context_.remove_nodes();
    tenure_.reset();
  });
  attachment_.reset();
  medium_.set_muted(false);
}

UniqueFd HostProcess::bind(const Visitor& visitor, const PortOptions& options) {
  return trap_([&] {
    const Result<std::shared_ptr<Mailbox>> mailbox = Mailbox::create(options);
    require(mailbox.ok(), mailbox.status().text());
    const Result<Socket*> socket = context_.bind({{address_, visitor.port}, {}, options});
    require(socket.ok(), socket.status().text());
    (*socket)->label.inode = visitor.inode;
    const Result<attach::Channel*> channel = channels_.add(
        *tenure_, **socket, {*mailbox, UniqueFd(::dup(visitor.hidden_end)), {}, account_});
    require(channel.ok(), channel.status().text());
    return UniqueFd(::dup((*mailbox)->file().get()));
  });
}

Status HostProcess::rejoin(const Visitor& visitor, int mailbox, attach::Deeds* deeds) {
  context_.set_time(world_.now);
  return trap_([&]() -> Status {
    if (deeds != nullptr) static_cast<void>(tenure_->inherit(*deeds));
    UniqueFd file(::dup(mailbox));
    Result<std::shared_ptr<Mailbox>> opened = Mailbox::open(file);
    if (!opened.ok()) return opened.status();
    const PortRecord record{
        .port = visitor.port, .inode = visitor.inode, .mailbox_inode = (*opened)->inode()};
    return channels_
        .restore(*tenure_, record, TransportKind::kTcp,
                 {std::move(*opened), UniqueFd(::dup(visitor.hidden_end)), {}, account_})
        .status();
  });
}

Result<attach::Answer> HostProcess::open_ring(std::uint64_t sender,
                                              const attach::Request& request) {
  context_.set_time(world_.now);
  return trap_([&]() -> Result<attach::Answer> {
    const Socket* socket = tenure_->node().find_socket(request.endpoint.port);
    attach::Channel* from = channels_.find(sender);
    attach::Channel* to = socket != nullptr ? channels_.find(socket->label.inode) : nullptr;
    if (from == nullptr || to == nullptr || is_recovering()) return attach::unknown_socket();
    attach::Answer answer;
    Status opened = to->open_ring(*from, request, answer.reply, answer.descriptors[0]);
    if (!opened.ok()) return opened;
    return answer;
  });
}

bool HostProcess::step() {
  context_.set_time(world_.now);
  return trap_([this] {
    bool worked = context_.timers().next_deadline() <= world_.now;
    if (std::exchange(has_hang_up_, false)) worked |= reactor_.poll();
    for (const std::uint64_t inode : std::exchange(to_wake_, {})) {
      if (attach::Channel* channel = channels_.find(inode)) channel->wake();
    }
    worked |= attachment_->poll();
    worked |= channels_.poll();
    context_.fire_timers();
    worked |= context_.has_work();
    context_.flush();
    return worked || !channels_.prepare_to_sleep() || !to_wake_.empty();
  });
}

// A long wait for a stopped program would otherwise take a thousand roll calls.
Time HostProcess::next_event() {
  const Time next = context_.timers().next_deadline();
  const bool waits_long = is_recovering() && world_.now - started_ > 20ms;
  return waits_long ? std::max(next, world_.now + 50ms) : next;
}

}  // namespace librds::sim
