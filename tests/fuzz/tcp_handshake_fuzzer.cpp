// The handshake stage and what follows it: any bytes, on any number of streams from the address of
// a live peer. Unless one of them is a well-formed opening, the peer's link is left alone. Whatever
// they are, the node then serves the peer again and keeps no socket.
#include "tests/fuzz/fuzzer.hpp"
#include "tests/tcp/cluster.hpp"

namespace librds::fuzz::tcp_handshake {
namespace {

using namespace std::chrono_literals;

enum class Step : std::uint8_t { kConnect, kWrite, kFill, kClose, kWait, kStarve, kCount };
constexpr int kMaxSteps = 40;

bool opens_well(std::string bytes) {
  const std::optional<tcp::TestFrame> first = tcp::take_frame(bytes);
  return first && first->header.may_open_stream();
}

void run(Input input) {
  tcp::Cluster cluster;
  cluster.settings.handshake_timeout = 300ms;
  cluster.settings.log = LogLevel::kOff;
  cluster.network.conditions.short_percent = input.take() % 2 * 50;
  tcp::Process& peer = cluster.start(tcp::kSmaller);
  tcp::Process& node = cluster.start(tcp::kLarger);
  peer.send(node.address, "first");
  cluster.run_for(20ms);

  struct Stray {
    tcp::RawStream stream;
    std::string written;
  };
  std::list<Stray> strays;
  bool has_opened_well = false;
  for (int step = 0; step < kMaxSteps && !input.empty(); ++step) {
    const auto choice = input.take_choice<Step>();
    if (choice == Step::kConnect || strays.empty()) {
      strays.push_back({cluster.connect(peer.address, node.address), {}});
    }
    Stray& stray = strays.back();
    const auto write = [&](const std::string& bytes) {
      for (std::size_t done = 0, count = 1; done < bytes.size() && count > 0; done += count) {
        count = stray.stream.write_some(std::string_view(bytes).substr(done));
        stray.written.append(bytes, done, count);
      }
      has_opened_well |= opens_well(stray.written);
    };
    switch (choice) {
      case Step::kWrite: write(tcp::text_of(input.take_bytes(input.take()))); break;
      case Step::kFill: write(std::string(64 * input.take(), '\0')); break;
      case Step::kClose: strays.pop_front(); break;
      case Step::kWait: cluster.run_for(2ms * input.take()); break;
      case Step::kStarve: node.context.pool().fail_next(input.take() % 4); break;
      default: break;
    }
  }
  cluster.run_for(1ms);
  strays.clear();
  node.context.pool().fail_next(0);
  cluster.run_for(5s);
  FUZZ_CHECK(has_opened_well || node.counters().conn_reset + node.counters().peer_restarted == 0);

  peer.send(node.address, "last");
  FUZZ_CHECK(cluster.run_until([&] { return peer.socket->queued().messages == 0; }, 20s));
  FUZZ_CHECK(node.read().back() == "last");
  cluster.run_for(2s);
  FUZZ_CHECK(node.host->open_sockets() == 2);
}

std::vector<Seed> make_seeds() {
  using enum wire::Control::Type;
  const auto write = [](Seed& seed, const wire::Header& header) {
    seed.add(Step::kWrite, std::uint8_t{wire::kHeaderSize});
    seed.add_bytes(tcp::bytes_of(tcp::header_bytes(header)));
  };
  std::vector<Seed> seeds;
  for (std::uint8_t variant = 0; variant < 6; ++variant) {
    Seed& seed = seeds.emplace_back().add(variant);
    wire::Extensions greeting{.greeting = wire::Greeting{15, 9}};
    if (variant % 3 == 0) greeting.origin = 7;
    if (variant % 3 == 1) greeting = {};
    write(seed, {.length = wire::kCongestionMapSize,
                 .flags = wire::kCongestionMap,
                 .extensions = wire::encode_extensions(greeting)});
    seed.add(Step::kFill, '\x40', Step::kConnect, Step::kFill, '\1', Step::kWait, '\1');
    seed.add(Step::kConnect);
    write(seed, {.length = wire::kCongestionMapSize,
                 .flags = wire::kCongestionMap,
                 .extensions = wire::encode_extensions(greeting)});
    seed.add(Step::kFill, '\x80', Step::kStarve, '\1');
    std::uint32_t number = 0;
    for (const auto type : {kOwnAddress, kPeerAddress, kPortCongested, kPortClear, kClosingIdle}) {
      wire::Header header = wire::encode_control({type, tcp::kDataPort, tcp::kThird});
      header.check = ++number;
      write(seed, header);
    }
    seed.add(Step::kWait, '\xff', Step::kClose);
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("tcp_handshake", {run, make_seeds, 150});

}  // namespace
}  // namespace librds::fuzz::tcp_handshake
