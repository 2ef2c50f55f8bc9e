// Headers and extensions, and the core's receive path: any frames, amid sends, breaks and timers.
#include "tests/core/rig.hpp"
#include "tests/fuzz/fuzzer.hpp"

namespace librds::fuzz::frames {
namespace {

using RawHeader = std::array<std::byte, wire::kHeaderSize>;
enum class Step : std::uint8_t {
  kFrame,
  kUp,
  kBreak,
  kWait,
  kSend,
  kRead,
  kReopen,
  kStarve,
  kTcpAck,
  kCount
};

constexpr std::uint32_t kMaxPayload = wire::kCongestionMapSize + 1;
constexpr std::size_t kMaxSteps = 100;

wire::Header decode_checked(RawHeader raw) {
  const wire::Header header = wire::decode(raw);
  wire::encode(header, raw);
  wire::add_checksum(raw);
  FUZZ_CHECK(wire::checksum_is_valid(raw) && wire::decode(raw) == header);
  const wire::Extensions extensions = wire::decode_extensions(header.extensions);
  FUZZ_CHECK(wire::decode_extensions(wire::encode_extensions(extensions)) == extensions);
  return header;
}

void check_bounds(test::Rig& rig, Socket& socket) {
  std::uint64_t held = 0;
  for (const Message& message : socket.received()) {
    if (message.peer_event == PeerEvent::kNone) held += message.footprint();
  }
  FUZZ_CHECK(held < rig.settings.max_peer_bytes + 3 * kMaxPayload);
  std::uint64_t last = 0;
  std::uint32_t pongs = 0;
  for (const MessageQueue* queue : {&rig.connection().unacked(), &rig.connection().unsent()}) {
    for (const Message& message : *queue) {
      pongs += message.source_port == wire::kPingPort ? 1 : 0;
      if (message.sequence != 0)
        FUZZ_CHECK(std::exchange(last, message.sequence) < message.sequence);
    }
  }
  FUZZ_CHECK(pongs <= rig.settings.max_pongs + 1);
}

void run(Input input) {
  const std::uint8_t variant = input.take();
  test::Rig rig;
  rig.settings.max_pongs = 4;
  rig.settings.max_peer_bytes = 16 << 10;
  rig.settings.forget = rig.settings.handshake_timeout = std::chrono::seconds(1);
  rig.settings.startup_hold = std::chrono::milliseconds(variant & 4);
  rig.start((variant & 1) != 0 ? TransportKind::kTcp : TransportKind::kRdma);
  const PortOptions options{.send_limit = 1000,
                            .receive_limit = 1000,
                            .peer_timeout_ms = (variant & 2U) * 200,
                            .linger_ms = 100,
                            .monitors_congestion = static_cast<std::uint8_t>(variant & 8)};
  Socket* socket = &rig.bind(test::kLocalPort, options);
  std::array<std::byte, 8> region{};
  if ((variant & 1) == 0) FUZZ_CHECK(socket->register_region({region, true}).ok());

  for (std::size_t step = 0; step < kMaxSteps && !input.empty(); ++step) {
    switch (input.take_choice<Step>()) {
      case Step::kFrame: {
        const wire::Header header = decode_checked(input.take<RawHeader>());
        rig.receive(header, std::string(std::min(header.length, kMaxPayload), input.take<char>()));
        break;
      }
      case Step::kUp: rig.connection().handle_link_up(); break;
      case Step::kBreak: rig.break_link(); break;
      case Step::kWait: rig.advance(std::chrono::milliseconds(4 * input.take())); break;
      case Step::kSend: rig.send(*socket, input.take()); break;
      case Step::kRead: rig.read_all(*socket); break;
      case Step::kReopen:
        rig.close(*socket);
        socket = &rig.bind(test::kLocalPort, options);
        break;
      case Step::kStarve: rig.context().pool().fail_next(input.take() % 4); break;
      default: rig.link().reached_peer = rig.connection().next_tx() - 1;
    }
    rig.flush();
    check_bounds(rig, *socket);
  }

  // Whatever has happened, a peer that now behaves is served both ways.
  rig.context().pool().fail_next(0);
  rig.advance(
      rig.settings.startup_hold);  // What is held for unbound ports counts against the peer.
  rig.read_all(*socket);
  rig.break_link();
  rig.open_to_librds();
  rig.read_all(*socket);
  rig.receive({1, UINT64_MAX, 0, test::kPeerPort, test::kLocalPort}, "hello");
  FUZZ_CHECK(rig.read_all(*socket).ends_with("hello"));
  FUZZ_CHECK(rig.send(*socket, 7) == 0 && rig.link().last_frame.header.length == 7);
  rig.context().remove_nodes();
  FUZZ_CHECK(rig.context().pool().live_messages() == 0);
}

std::vector<Seed> make_seeds() {
  using wire::encode_extensions;
  std::vector<Seed> seeds;
  for (std::uint8_t variant = 0; variant < 16; ++variant) {
    Seed& seed = seeds.emplace_back().add(variant);
    const auto frame = [&](const wire::Header& header) {
      RawHeader raw{};
      wire::encode(header, raw);
      seed.add(Step::kFrame, raw, '\0');
    };
    wire::Header map{.length = wire::kCongestionMapSize, .flags = wire::kCongestionMap};
    // The rig adds the right check to each frame, so a check of 0 here means no hole.
    const wire::Greeting greeting{variant % 3 == 0 ? 7U : 15U, 9};
    if (variant % 3 != 1) map.extensions = encode_extensions({.greeting = greeting, .origin = 5});
    for (const std::uint8_t flags : {wire::kAckRequired, wire::kRetransmitted}) {
      seed.add(Step::kUp, Step::kSend, 'd');
      frame(map);
      frame({1, 0, 0, 1, 0, flags, encode_extensions({.paths = 8, .generation = 5})});
      frame({2, 1, 0, 0, 1, flags});
      frame({3, 1, 0, test::kPeerPort, 0, flags});
      frame({4, 2, 5000, test::kPeerPort, test::kLocalPort, flags, encode_extensions({1, 2})});
      frame({0, 2, 0, 0, 0, flags});
      for (std::uint16_t type = 1; type <= 7; ++type) {
        frame(wire::encode_control({wire::Control::Type{type}, test::kPeerPort, test::kPeer}));
        if (type == 3) seed.add(Step::kSend, 'c');
      }
      seed.add(Step::kSend, 'e', Step::kTcpAck, Step::kWait, '\xa0', Step::kBreak);
    }
    seed.add(Step::kRead, Step::kStarve, '\1', Step::kReopen);
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("frames", {run, make_seeds, 1000});

}  // namespace
}  // namespace librds::fuzz::frames
