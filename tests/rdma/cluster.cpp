#include "tests/rdma/cluster.hpp"

#include <algorithm>
#include <cstring>

namespace librds::rdma {

std::vector<std::byte> pattern(std::uint64_t seed, std::size_t size) {
  // A slice of one long random text, because computing each byte is slow without optimisation.
  constexpr std::size_t kStarts = 65521;
  static const std::vector<std::uint64_t> text = [] {
    std::vector<std::uint64_t> words((wire::kMaxReceivePayload + kStarts) / 8 + 1);
    std::ranges::generate(words, std::mt19937_64());
    return words;
  }();
  const auto* first = reinterpret_cast<const std::byte*>(text.data()) + seed * 31 % kStarts;
  return {first, first + size};
}

Process::Process(fake::Host& own_host) : host(own_host) {
  settings.transport = TransportMode::kRdma;
  settings.log = LogLevel::kInfo;
  settings.ib_max_recv_wr = 64;
}

Status Process::start() {
  kill();
  fake::Network& network = host.network();
  context = std::make_unique<Context>(
      settings, Context::Start{network.now(), network.now().time_since_epoch(), network.below(~0U)},
      [this](LogLevel, std::string_view line) { log.emplace_back(line); });
  transport = std::make_unique<RdmaTransport>(*context, host.make_fabric());
  context->add_transport(TransportKind::kRdma, *transport);
  const Result<Socket*> bound = context->bind({{address(), kPort}, {}, options});
  if (bound.ok()) socket = *bound;
  return bound.status();
}

void Process::kill() {
  if (context) context->remove_nodes();
  transport.reset();
  context.reset();
  socket = nullptr;
  sent.clear();
  expected.clear();
  received_ = 0;
}

bool Process::drive() {
  if (!context || is_frozen) return false;
  context->set_time(host.network().now());
  const bool worked = transport->poll();
  context->fire_timers();
  context->flush();
  return !transport->prepare_to_sleep() || worked;
}

Time Process::next_deadline() {
  return context && !is_frozen ? context->timers().next_deadline() : kNever;
}

Connection* Process::connection(const Address& peer) const {
  return context->find_node(address())->find_connection({peer, TransportKind::kRdma, options.tos});
}

const Attempt* Process::attempt(const Address& peer) const {
  const Connection* found = connection(peer);
  return found == nullptr ? nullptr : static_cast<RdmaLink&>(found->link()).current();
}

bool Process::is_up(const Address& peer) const {
  return connection(peer) != nullptr && connection(peer)->state() == Connection::State::kUp;
}

bool Process::has_logged(const std::string& words) const {
  return std::ranges::any_of(
      log, [&](const std::string& line) { return line.find(words) != std::string::npos; });
}

Socket& Process::bind(std::uint16_t port) {
  return **context->bind({{address(), port}, {}, options});
}

Status Process::send(const Endpoint& to, Bytes payload, const Transfer* transfer) {
  const iovec piece{const_cast<std::byte*>(payload.data()), payload.size()};
  return socket->send({.to = to,
                       .pieces = {&piece, 1},
                       .length = static_cast<std::uint32_t>(payload.size()),
                       .transfer = transfer});
}

void Process::send_next(const Address& to, std::size_t size) {
  const Status status = send({to, kPort}, pattern(sent[to]++, size));
  EXPECT_TRUE(status.ok()) << status.text();
}

std::uint64_t Process::receive() {
  for (Incoming first; socket->peek(first); socket->consume(), ++received_) {
    const std::uint64_t number = expected[first.from.address]++;
    const std::vector<std::byte> wanted = pattern(number, first.payload.size());
    EXPECT_TRUE(wanted.empty() ||
                std::memcmp(first.payload.data(), wanted.data(), wanted.size()) == 0)
        << "message " << number << " from " << first.from.to_string();
  }
  return received_;
}

std::vector<std::vector<std::byte>> Process::take_payloads() {
  std::vector<std::vector<std::byte>> payloads;
  for (Incoming first; socket->peek(first); socket->consume()) {
    payloads.emplace_back(first.payload.begin(), first.payload.end());
  }
  return payloads;
}

Cluster::Cluster(std::uint64_t seed, bool is_ipv6)
    : network(seed),
      a(add_process(is_ipv6 ? "fd00::1" : "10.0.0.1")),
      b(add_process(is_ipv6 ? "fd00::2" : "10.0.0.2")) {}

Cluster::~Cluster() {
  for (Process& process : processes_) {
    process.host.trace = nullptr;
    process.kill();
    EXPECT_EQ(process.host.resources, fake::Resources{}) << process.address().to_string();
  }
  EXPECT_EQ(network.violations(), std::vector<std::string>{});
}

Process& Cluster::add_process(const std::string& address) {
  Process& process = processes_.emplace_back(network.add_host(*Address::parse(address)));
  add(process);
  return process;
}

void Cluster::start() {
  for (Process& process : processes_) {
    if (process.context) continue;
    const Status status = process.start();
    ASSERT_TRUE(status.ok()) << status.text();
  }
}

void Cluster::run_for(Duration time) {
  std::ignore = run_until([] { return false; }, time);
}

bool Cluster::run_until(const std::function<bool()>& condition, Duration limit) {
  const Time end = network.now() + limit;
  while (true) {
    bool worked = false;
    for (Driven* driven : driven_) worked |= driven->drive();
    if (condition()) return true;
    if (worked) continue;
    Time next = network.next_time();
    for (Driven* driven : driven_) next = std::min(next, driven->next_deadline());
    if (next > end && network.now() == end) return false;
    network.run_until(std::min(next, end));
  }
}

void Cluster::connect() {
  start();
  a.send_next(b.address());
  ASSERT_TRUE(deliver_all());
}

bool Cluster::deliver_all(Duration limit) {
  return run_until(
      [this] {
        bool done = true;
        for (Process& to : processes_) {
          if (to.socket == nullptr) continue;
          to.receive();
          done &= to.socket->queued().messages == 0;
          for (Process& from : processes_) {
            done &=
                from.socket == nullptr || from.sent[to.address()] == to.expected[from.address()];
          }
        }
        return done;
      },
      limit);
}

}  // namespace librds::rdma
