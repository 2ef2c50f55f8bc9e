// One node of scripts/soak: sends numbered messages to every other node, and checks theirs.
//
// usage: soak-node NETWORK INDEX NODES LIFE TICK_MS
//
// Its address is NETWORK.INDEX, counted from 1. LIFE rises with each restart of any node. It prints
// "ready" once it is bound, and at each tick the KiB of heap in use. After SIGUSR1 it marks its
// messages, and prints "complete" once every peer's marked ones have come, which shows that nothing
// before them is missing.
#include <malloc.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <optional>
#include <rds/rds.hpp>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::uint16_t kPort = 4000;
constexpr std::size_t kLargestMessage = 16 << 10;
// So that a peer out of reach does not take the whole send buffer.
constexpr std::size_t kBytesPerPeer = 32 << 10;
constexpr int kMessagesPerTick = 3;

volatile std::sig_atomic_t is_ending = 0;

struct Label {
  std::uint32_t life;
  std::uint32_t is_ending;
  std::uint64_t number;
};

std::string compose(const Label& label) {
  std::uint64_t state = (label.number + 1) * 0x9e3779b97f4a7c15 + label.life;
  const std::size_t most = (state >> 58) == 0 ? kLargestMessage - sizeof label : 200;
  std::string message(sizeof label + (state >> 20) % most, '\0');
  for (char& byte : message)
    byte = static_cast<char>((state = state * 0xd1342543de82ef95 + 1) >> 56);
  std::memcpy(message.data(), &label, sizeof label);
  return message;
}

struct Peer {
  rds::Address address;
  std::uint64_t sent = 0;
  std::optional<Label> latest;
};

class Node {
 public:
  Node(const std::string& network, int index, int nodes, std::uint32_t life)
      : life_(life), socket_(rds::Address(network + "." + std::to_string(index), kPort)) {
    socket_.set_peer_send_buffer(kBytesPerPeer);
    for (int other = 1; other <= nodes; ++other) {
      if (other != index) peers_.push_back({{network + "." + std::to_string(other), kPort}});
    }
  }

  [[noreturn]] void run(std::chrono::milliseconds tick) {
    std::puts("ready");
    for (bool has_reported = false;;) {
      const struct mallinfo2 heap = ::mallinfo2();
      std::printf("heap %zu\n", (heap.uordblks + heap.hblkhd) / 1024);
      for (Peer& peer : peers_) send_to(peer);
      receive_until(Clock::now() + tick);
      const auto has_ended = [](const Peer& peer) { return peer.latest && peer.latest->is_ending; };
      if (std::ranges::all_of(peers_, has_ended) && !std::exchange(has_reported, true)) report();
    }
  }

 private:
  void send_to(Peer& peer) {
    std::vector<std::string> messages;
    std::vector<rds::Outgoing> batch;
    messages.reserve(kMessagesPerTick);
    batch.reserve(kMessagesPerTick);
    for (int count = 0; count < kMessagesPerTick; ++count) {
      messages.push_back(compose({life_, is_ending != 0, peer.sent + count}));
      batch.push_back({peer.address, messages.back()});
    }
    std::error_code error;
    peer.sent += socket_.send_many(batch, false, error);
    if (error && error.value() != EAGAIN && error.value() != ENOBUFS) {
      throw std::system_error(error, rds_last_error());
    }
  }

  void receive_until(Clock::time_point end) {
    while (Clock::now() < end) {
      std::error_code error;
      const rds::Message message = socket_.receive(buffer_, {.wait = false}, error);
      if (!error) {
        check(message);
        continue;
      }
      if (error.value() != EAGAIN) throw std::system_error(error, rds_last_error());
      pollfd readable{socket_.fd(), POLLIN, 0};
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now());
      rds_poll(&readable, 1, std::max(0, static_cast<int>(left.count())));
    }
  }

  void check(const rds::Message& message) {
    const auto fail = [&](const std::string& what) {
      throw std::runtime_error("from " + message.from.to_string() + ": " + what);
    };
    const auto peer = std::ranges::find(peers_, message.from, &Peer::address);
    Label label{};
    std::memcpy(&label, message.data.data(), std::min(sizeof label, message.data.size()));
    if (peer == peers_.end() || message.text() != compose(label)) fail("a message is damaged");

    // A peer that started before this node may have sent any number of messages to its last life.
    std::uint64_t expected = label.life >= life_ ? 0 : label.number;
    if (peer->latest && label.life < peer->latest->life) fail("a message of an earlier life came");
    if (peer->latest && label.life == peer->latest->life) expected = peer->latest->number + 1;
    if (label.number != expected) {
      fail("message " + std::to_string(label.number) + " came in place of " +
           std::to_string(expected));
    }
    peer->latest = label;
    ++received_;
  }

  void report() const {
    std::vector<rds_info_counter> counters(1024);
    socklen_t size = counters.size() * sizeof counters[0];
    if (rds_getsockopt(socket_.fd(), SOL_RDS, RDS_INFO_COUNTERS, counters.data(), &size) < 0) {
      throw std::runtime_error(rds_last_error());
    }
    counters.resize(size / sizeof counters[0]);
    for (const rds_info_counter& counter : counters) {
      std::printf("%.32s %llu\n", counter.name, static_cast<unsigned long long>(counter.value));
    }
    std::printf("checked %llu\ncomplete\n", static_cast<unsigned long long>(received_));
  }

  const std::uint32_t life_;
  rds::Socket socket_;
  std::vector<Peer> peers_;
  std::vector<char> buffer_ = std::vector<char>(kLargestMessage);
  std::uint64_t received_ = 0;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count != 6) throw std::invalid_argument("usage: soak-node NETWORK INDEX NODES LIFE TICK_MS");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::signal(SIGUSR1, [](int) { is_ending = 1; });
  Node node(arguments[1], std::stoi(arguments[2]), std::stoi(arguments[3]),
            std::stoi(arguments[4]));
  node.run(std::chrono::milliseconds(std::stoi(arguments[5])));
} catch (const std::exception& failure) {
  std::printf("failed: %s\n", failure.what());
  return 1;
}
