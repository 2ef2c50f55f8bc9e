// Real cores and real TCP links on the fake network, and a scripted peer that behaves as Linux
// does.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"
#include "tests/tcp/fake_crowd.hpp"
#include "tests/tcp/fake_network.hpp"
#include "tests/tcp/frames.hpp"
#include "transport/tls/tls.hpp"

namespace librds::tcp {

using namespace std::chrono_literals;

inline const Address kSmaller = *Address::parse("10.0.0.1");
inline const Address kLarger = *Address::parse("10.0.0.2");
inline const Address kThird = *Address::parse("10.0.0.3");

// What each step of a TLS handshake is taken to cost.
inline constexpr Duration kTlsStepCost = 100us;

// Null unless the settings ask for TLS. Its date is today's, and moves on with the network's time.
std::unique_ptr<tls::Keyring> open_test_keyring(const Settings& settings, Log& log,
                                                const FakeNetwork& network);

// One process, with one socket at kDataPort.
class Process : Pinned {
 public:
  Process(FakeNetwork& network, const Address& address, const Settings& settings,
          std::uint64_t seed, std::optional<Address> place);
  ~Process();

  bool step();
  Socket& bind(std::uint16_t port, std::uint32_t receive_limit = 64 << 20);
  Status try_send(const Address& to, const std::string& text, std::uint16_t port = kDataPort);
  void send(const Address& to, const std::string& text, std::uint16_t port = kDataPort);
  // Everything that the socket has received so far.
  const Texts& read();

  Connection& connection(const Address& peer);
  bool is_up(const Address& peer);
  Counters& counters() { return context.counters(); }

  const Address address;
  FakeNetwork& network;
  std::shared_ptr<FakeHost> host;
  std::string log;
  Context context;
  std::unique_ptr<Transport> transport;
  std::optional<FakeCrowd> crowd;
  Socket* socket = nullptr;
  bool is_stopped = false;

 private:
  Texts received_;
};

// A socket that a test drives by hand.
class RawStream {
 public:
  RawStream(FakeHost& host, int socket) : host_(&host), socket_(host, socket) {}

  // Returns how much TCP took.
  std::size_t write_some(std::string_view bytes);
  void write(std::string_view bytes);
  // Gives a result as Operation does. Not for use together with `frames`.
  std::int64_t read_some(MutableBytes room);
  // Reads what has come, and returns all the stream's frames so far.
  const std::vector<TestFrame>& frames();
  // The payloads of those that are messages.
  Texts messages();
  // Answers the pings that have come since the last call, numbering the pongs from `next_sequence`.
  void answer_pings(std::uint64_t& next_sequence);
  bool has_ended();
  std::size_t bytes_read() const { return bytes_read_; }
  std::uint64_t unacknowledged() { return *host_->unacknowledged_bytes(socket_.get()); }
  void close() { socket_ = {}; }

 private:
  FakeHost* host_;
  OwnedSocket socket_;
  std::string pending_;
  std::vector<TestFrame> frames_;
  std::size_t frames_answered_ = 0;
  std::size_t bytes_read_ = 0;
  bool has_ended_ = false;
};

class Cluster : Pinned {
 public:
  explicit Cluster(std::uint64_t seed = 1);

  // Uses `settings` as they are now. For `place`, see FakeHost.
  Process& start(const Address& address, std::optional<Address> place = {});
  void kill(Process& process);

  // Both throw if the processes are busy without time passing.
  [[nodiscard]] bool run_until(const std::function<bool()>& condition, Duration limit = 60s);
  void run_for(Duration time);
  Time now() const { return network.now(); }

  // For the scripted peer, which may use any address.
  RawStream connect(const Address& from, const Address& to);
  void listen(const Address& address);
  RawStream accept();

  Settings settings;
  FakeNetwork network;

 private:
  bool step();

  std::mt19937_64 random_;
  FakeHost scripted_;
  OwnedSocket listener_;
  std::list<Process> processes_;
};

}  // namespace librds::tcp
