#include "tests/core/rig.hpp"

#include <cstdlib>

namespace librds::test {
namespace {

void append_line(std::string& lines, std::string_view line) {
  lines += lines.empty() ? "" : " | ";
  lines += line;
}

std::string describe(const Frame& frame) {
  if (frame.header.is_control()) {
    static constexpr std::array kNames{"",          "own address", "peer address",
                                       "congested", "clear",       "closing idle"};
    const wire::Control control = wire::decode_control(frame.header);
    if (static_cast<std::size_t>(control.type) >= kNames.size()) return frame.header.to_string();
    const char* name = kNames.at(static_cast<int>(control.type));
    return control.port != 0 ? concat(name, " ", control.port) : concat(name);
  }
  if (!frame.header.is_congestion_map()) return frame.header.to_string();
  wire::CongestionMap map;
  map.decode(frame.message->payload());
  std::string text = "map";
  for (unsigned port = kLocalPort; port < kPeerPort && map.any(); ++port) {
    if (map.test(port)) text += concat(" ", port);
  }
  return text;
}

class ScriptedRegistration final : public Registration {
 public:
  ScriptedRegistration(Rig& rig, std::uint32_t key) : rig_(rig), key_(key) {
    rig_.registered_keys.insert(key_);
  }
  ~ScriptedRegistration() override { rig_.registered_keys.erase(key_); }
  std::uint32_t key() const override { return key_; }

 private:
  Rig& rig_;
  std::uint32_t key_;
};

class ScriptedListener final : public Listener {
 public:
  explicit ScriptedListener(Rig& rig) : rig_(rig) {}

  std::unique_ptr<Link> make_link(Connection& connection) override {
    return std::make_unique<ScriptedLink>(rig_, connection);
  }
  Result<std::unique_ptr<Registration>> register_memory(MutableBytes, std::uint32_t) override {
    if (rig_.registered_keys.size() >= rig_.device_regions) return Status(ENOMEM, "device full");
    return std::unique_ptr<Registration>(std::make_unique<ScriptedRegistration>(rig_, ++last_key_));
  }

 private:
  Rig& rig_;
  std::uint32_t last_key_ = 0;
};

}  // namespace

void ScriptedLink::connect() {
  rig_.note("connect");
  if (refuses_connects) connection_.handle_link_down("refused by the script");
}

void ScriptedLink::disconnect() {
  rig_.note("disconnect");
  fail();
}

void ScriptedLink::fail() {
  transfers.clear();
  last_frame = {};
  is_paused = false;
  reached_peer = 0;
  connection_.handle_link_down("broken by the script");
}

void ScriptedLink::transmit() {
  for (Frame frame; room > 0 && connection_.poll_frame(frame); --room) {
    if (std::exchange(runs_out_of_memory, false)) throw std::bad_alloc();
    if (frame.transfer != nullptr) {
      transfers.push_back(frame.transfer);
      rig_.note(concat("transfer ", frame.transfer->token));
      if (frame.transfer->silent) continue;
    }
    rig_.note(describe(frame));
    last_frame = frame;
  }
}

LinkTraits ScriptedLink::traits() const {
  if (connection_.key().transport == TransportKind::kTcp) {
    return {.opens_link = opens, .kernels_use_probes = true, .has_paths = rig_.has_paths};
  }
  return {.opens_link = opens,
          .has_keepalive = false,
          .packs_frames = rig_.settings.ib_pack,
          .names_freed_ports = true,
          .has_paths = rig_.has_paths};
}

bool ScriptedLink::pause_receiving(bool paused) {
  is_paused = paused && can_pause;
  return can_pause;
}

Rig::Rig() { settings.startup_hold = {}; }

Rig::~Rig() { context_.reset(); }

void Rig::start(TransportKind kind) {
  kind_ = kind;
  context_ = std::make_unique<Context>(
      settings, Context::Start{Time(std::chrono::hours(1))},
      [this](LogLevel, std::string_view line) { append_line(warnings_, line); });
  context_->add_transport(kind, *this);
  if (!context_->open_node(kLocal).ok()) std::abort();
}

Result<std::unique_ptr<Listener>> Rig::listen(Node& /*node*/) {
  return std::unique_ptr<Listener>(std::make_unique<ScriptedListener>(*this));
}

void Rig::note(std::string_view line) { append_line(wire_, line); }

Connection& Rig::connection(const Address& peer) {
  const Result<Connection*> opened = node().open_connection({peer, kind_});
  if (!opened.ok()) std::abort();
  return **opened;
}

ScriptedLink& Rig::link(const Address& peer) {
  return static_cast<ScriptedLink&>(connection(peer).link());
}

void Rig::advance(Duration time) {
  const Time end = context_->now() + time;
  while (context_->now() < end) {
    context_->set_time(std::min(end, context_->timers().next_deadline()));
    context_->fire_timers();
    flush();
  }
}

Socket& Rig::bind(std::uint16_t port, const PortOptions& options) {
  const Result<Socket*> bound = context_->bind({{kLocal, port}, {}, options});
  if (!bound.ok()) std::abort();
  flush();
  return **bound;
}

int Rig::send(Socket& socket, Outgoing outgoing, Bytes payload) {
  const iovec piece{const_cast<std::byte*>(payload.data()), payload.size()};
  outgoing.pieces = {&piece, 1};
  outgoing.length = payload.size();
  const int code = socket.send(outgoing).code();
  flush();
  return code;
}

int Rig::send(Socket& socket, std::size_t size, std::uint16_t port, const Address& peer) {
  return send(socket, {.to = {peer, port}}, std::vector<std::byte>(size));
}

void Rig::close(Socket& socket) {
  socket.close();
  flush();
}

std::string Rig::read_all(Socket& socket) {
  static constexpr std::array kEvents{"", "up", "down", "restarted", "closed", "bound"};
  std::string text;
  for (Incoming first; socket.peek(first); socket.consume()) {
    text += concat(text.empty() ? "" : " ", kEvents.at(static_cast<int>(first.peer_event)));
    if (first.peer_event >= PeerEvent::kPortClosed) text += concat(":", first.rdma_cookie);
    text.append(reinterpret_cast<const char*>(first.payload.data()), first.payload.size());
  }
  flush();
  return text;
}

void Rig::open(const std::optional<wire::Greeting>& greeting, const Address& peer) {
  connection(peer).handle_link_up();
  flush();
  receive({.flags = wire::kCongestionMap,
           .extensions = wire::encode_extensions({.greeting = greeting})},
          std::string(wire::kCongestionMapSize, '\0'), peer);
}

void Rig::break_link(const Address& peer) {
  link(peer).fail();
  flush();
}

bool Rig::hand_in(wire::Header header, std::string_view text, const Address& peer) {
  const Bytes payload = std::as_bytes(std::span(text));
  std::uint32_t& frames = link(peer).frames_from_peer;
  if (connection(peer).state() != Connection::State::kUp) frames = 0;
  header.length = text.size();
  if (connection(peer).has_feature(wire::Feature::kControlFrames)) {
    header.check ^= wire::frame_check(frames, payload);
  }
  const bool taken = connection(peer).handle_frame(header, payload);
  frames += taken ? 1 : 0;
  return taken;
}

bool Rig::receive(wire::Header header, std::string_view text, const Address& peer) {
  const bool taken = hand_in(header, text, peer);
  flush();
  return taken;
}

bool Rig::receive_data(std::uint64_t sequence, std::string_view text, std::uint8_t flags) {
  return receive({sequence, 0, 0, kPeerPort, kLocalPort, flags}, text);
}

void Rig::receive_map(std::initializer_list<std::uint16_t> congested_ports) {
  std::string bytes(wire::kCongestionMapSize, '\0');
  for (const std::uint16_t port : congested_ports) {
    wire::mark_congested(std::as_writable_bytes(std::span(bytes)), port);
  }
  receive({.flags = wire::kCongestionMap}, bytes);
}

}  // namespace librds::test
