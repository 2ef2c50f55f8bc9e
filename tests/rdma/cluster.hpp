// Real contexts and RDMA transports on the fake fabric, with numbered messages between them.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "rds/core/socket.hpp"
#include "tests/rdma/fake/network.hpp"
#include "transport/rdma/link.hpp"
#include "transport/rdma/transport.hpp"

namespace librds::rdma {

using namespace std::chrono_literals;

inline constexpr std::uint16_t kPort = 4000;

// Bytes that depend on their seed and their place.
std::vector<std::byte> pattern(std::uint64_t seed, std::size_t size);

// Whatever the cluster has to poll.
class Driven {
 public:
  virtual ~Driven() = default;
  // Returns whether it did anything.
  virtual bool drive() = 0;
  virtual Time next_deadline() { return kNever; }
};

// A librds process with one node, and a socket on kPort.
class Process final : public Driven {
 public:
  explicit Process(fake::Host& own_host);
  ~Process() override { kill(); }

  // Starts the next life, with `settings` and `options` as they are now.
  Status start();
  void kill();
  bool drive() override;
  Time next_deadline() override;

  const Address& address() const { return host.address(); }
  Counters& counters() const { return context->counters(); }
  Connection* connection(const Address& peer) const;
  const Attempt* attempt(const Address& peer) const;
  bool is_up(const Address& peer) const;
  bool has_logged(const std::string& words) const;
  Socket& bind(std::uint16_t port);

  Status send(const Endpoint& to, Bytes payload, const Transfer* transfer = nullptr);
  // Sends the next numbered message, which `receive` at the other end checks.
  void send_next(const Address& to, std::size_t size = 64);
  // Reads all that has come, and returns how many messages that makes in this life.
  std::uint64_t receive();
  std::vector<std::vector<std::byte>> take_payloads();

  fake::Host& host;
  Settings settings;
  PortOptions options{.send_limit = 1 << 30, .receive_limit = 1 << 30};
  std::unique_ptr<Context> context;
  std::unique_ptr<RdmaTransport> transport;
  Socket* socket = nullptr;
  std::vector<std::string> log;
  std::map<Address, std::uint64_t> sent;
  std::map<Address, std::uint64_t> expected;
  bool is_frozen = false;

 private:
  std::uint64_t received_ = 0;
};

// Hosts `a` and `b`, of which `a` has the smaller address. Neither process is started.
class Cluster {
 public:
  explicit Cluster(std::uint64_t seed = 1, bool is_ipv6 = false);
  // Checks that nothing was misused, and that nothing is left once the processes have ended.
  ~Cluster();

  Process& add_process(const std::string& address);
  void add(Driven& driven) { driven_.push_back(&driven); }
  void start();

  void run_for(Duration time);
  // False if the condition does not come true in time.
  [[nodiscard]] bool run_until(const std::function<bool()>& condition, Duration limit = 10s);
  // Starts the processes that are not running, and brings up the connection from `a`.
  void connect();
  // Runs until every numbered message has been received and acknowledged.
  [[nodiscard]] bool deliver_all(Duration limit = 10s);

  fake::Network network;

 private:
  std::deque<Process> processes_;
  std::vector<Driven*> driven_;

 public:
  Process& a;
  Process& b;
};

}  // namespace librds::rdma
