#include "tests/tcp/cluster.hpp"

#include <cstdlib>
#include <stdexcept>

#include "transport/tcp/transport.hpp"

namespace librds::tcp {
namespace {

constexpr int kBusyLoop = 100'000;
constexpr std::chrono::years kWallTime{55};

template <typename Value>
Value or_throw(Result<Value> result) {
  if (!result.ok()) throw std::runtime_error(result.status().text());
  return std::move(*result);
}

}  // namespace

std::unique_ptr<tls::Keyring> open_test_keyring(const Settings& settings, Log& log,
                                                const FakeNetwork& network) {
  if (!settings.uses_tls()) return nullptr;
  const auto date = [&network, start = FakeNetwork(0).now()] {
    using std::chrono::floor, std::chrono::seconds;
    return floor<seconds>(std::chrono::system_clock::now()) + floor<seconds>(network.now() - start);
  };
  const auto stopwatch = [used = Duration()]() mutable { return used += kTlsStepCost; };
  return or_throw(tls::open_keyring(settings, log, {date, stopwatch}));
}

Process::Process(FakeNetwork& network, const Address& address, const Settings& settings,
                 std::uint64_t seed, std::optional<Address> place)
    : address(address),
      network(network),
      host(std::make_shared<FakeHost>(network, std::vector{address})),
      context(settings, {network.now(), kWallTime + network.now().time_since_epoch(), seed},
              [this](LogLevel, std::string_view line) { log += concat(line, "\n"); }),
      transport(
          make_transport(context, host, open_test_keyring(settings, context.log(), network))) {
  host->place = place;
  context.add_transport(TransportKind::kTcp, *transport);
  // This is how the tests of order and loss are run again with errands.
  if (std::getenv("LIBRDS_TEST_CROWDED") != nullptr) crowd.emplace(*transport, seed);
  socket = &bind(kDataPort);
}

Process::~Process() { context.remove_nodes(); }

bool Process::step() {
  if (is_stopped) return false;
  context.set_time(network.now());
  bool worked = host->poll() || context.timers().next_deadline() <= network.now();
  context.fire_timers();
  worked |= context.has_work();
  context.flush();
  if (crowd) worked |= crowd->step();
  return worked;
}

Socket& Process::bind(std::uint16_t port, std::uint32_t receive_limit) {
  const PortOptions options{.send_limit = 64 << 20, .receive_limit = receive_limit};
  return *or_throw(context.bind({{address, port}, TransportKind::kTcp, options}));
}

Status Process::try_send(const Address& to, const std::string& text, std::uint16_t port) {
  const iovec piece{const_cast<char*>(text.data()), text.size()};
  return socket->send({{to, port}, {&piece, 1}, static_cast<std::uint32_t>(text.size())});
}

void Process::send(const Address& to, const std::string& text, std::uint16_t port) {
  const Status status = try_send(to, text, port);
  if (!status.ok()) throw std::runtime_error(status.text());
}

const Texts& Process::read() {
  for (Incoming first; socket->peek(first); socket->consume()) {
    received_.push_back(text_of(first.payload));
  }
  return received_;
}

Connection& Process::connection(const Address& peer) {
  return *context.find_node(address)->connections().at({peer, TransportKind::kTcp});
}

bool Process::is_up(const Address& peer) {
  const Connection* found =
      context.find_node(address)->find_connection({peer, TransportKind::kTcp});
  return found != nullptr && found->state() == Connection::State::kUp;
}

std::size_t RawStream::write_some(std::string_view bytes) {
  iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
  Operation send{Operation::Kind::kSend, socket_.get(), {&piece, 1}};
  host_->run({&send, 1});
  return std::max<std::int64_t>(send.result, 0);
}

std::int64_t RawStream::read_some(MutableBytes room) {
  iovec piece{room.data(), room.size()};
  Operation receive{Operation::Kind::kReceive, socket_.get(), {&piece, 1}};
  host_->run({&receive, 1});
  return receive.result;
}

void RawStream::write(std::string_view bytes) {
  if (write_some(bytes) != bytes.size()) throw std::runtime_error("TCP did not take all the bytes");
}

const std::vector<TestFrame>& RawStream::frames() {
  std::array<char, 4096> buffer;
  while (!has_ended_) {
    const std::int64_t result = read_some(std::as_writable_bytes(std::span(buffer)));
    if (result == -EAGAIN) break;
    has_ended_ = result <= 0;
    if (has_ended_) break;
    pending_.append(buffer.data(), result);
    bytes_read_ += result;
  }
  while (std::optional<TestFrame> frame = take_frame(pending_)) frames_.push_back(*frame);
  return frames_;
}

Texts RawStream::messages() {
  Texts texts;
  for (const TestFrame& frame : frames()) {
    if (frame.header.destination_port == kDataPort) texts.push_back(frame.payload);
  }
  return texts;
}

void RawStream::answer_pings(std::uint64_t& next_sequence) {
  for (frames(); frames_answered_ < frames_.size(); ++frames_answered_) {
    const wire::Header& ping = frames_[frames_answered_].header;
    if (ping.destination_port != wire::kPingPort || ping.source_port == wire::kPingPort) continue;
    write(header_bytes({.sequence = next_sequence++, .destination_port = ping.source_port}));
  }
}

bool RawStream::has_ended() {
  frames();
  return has_ended_;
}

Cluster::Cluster(std::uint64_t seed)
    : network(seed), random_(seed), scripted_(network, {kSmaller, kLarger, kThird}) {
  settings.transport = TransportMode::kTcp;
  // This is how the tests of order and loss are run again over TLS.
  if (const char* key = std::getenv("RDS_TLS_PSK_FILE")) settings.tls_psk_file = key;
}

Process& Cluster::start(const Address& address, std::optional<Address> place) {
  return processes_.emplace_back(network, address, settings, random_(), place);
}

void Cluster::kill(Process& process) {
  processes_.remove_if([&](const Process& other) { return &other == &process; });
}

bool Cluster::step() {
  bool worked = network.advance_to(now());
  for (Process& process : processes_) worked |= process.step();
  return worked;
}

bool Cluster::run_until(const std::function<bool()>& condition, Duration limit) {
  const Time end = now() + limit;
  for (int busy_steps = 0; !condition();) {
    if (step()) {
      if (++busy_steps == kBusyLoop) throw std::runtime_error("a process is in a busy loop");
      continue;
    }
    if (now() == end) return false;
    busy_steps = 0;
    Time next = std::min(end, network.next_event());
    for (Process& process : processes_) {
      if (!process.is_stopped) next = std::min(next, process.context.timers().next_deadline());
    }
    network.advance_to(next);
    for (Process& process : processes_) process.context.set_time(now());
  }
  return true;
}

void Cluster::run_for(Duration time) {
  (void)run_until([] { return false; }, time);
}

RawStream Cluster::connect(const Address& from, const Address& to) {
  const int socket = or_throw(scripted_.connect(from, {to, settings.tcp_port}));
  RawStream stream(scripted_, socket);
  if (!run_until([&] { return scripted_.connect_result(socket) == 0; }, 1s)) {
    throw std::runtime_error("the scripted peer could not connect");
  }
  return stream;
}

void Cluster::listen(const Address& address) {
  listener_ = OwnedSocket(scripted_, or_throw(scripted_.listen({address, settings.tcp_port})));
}

RawStream Cluster::accept() {
  Operation accept{Operation::Kind::kAccept, listener_.get()};
  const auto has_accepted = [&] {
    scripted_.run({&accept, 1});
    return accept.result >= 0;
  };
  if (!run_until(has_accepted)) throw std::runtime_error("nobody called the scripted peer");
  return {scripted_, static_cast<int>(accept.result)};
}

}  // namespace librds::tcp
