// One life of a host: a real core with its transports, and the programs that use it.
#pragma once

#include <list>
#include <map>
#include <string>

#include "tests/sim/client.hpp"
#include "tests/sim/medium.hpp"
#include "transport/loop/loop_transport.hpp"

namespace librds::sim {

using Media = std::vector<std::unique_ptr<Medium>>;
// The sums of the library's counters, by name.
using Totals = std::map<std::string_view, std::uint64_t>;

class Process : Pinned {
 public:
  Process(World& world, const Media& media, const Address& address);
  ~Process() { context_.remove_nodes(); }

  // False if a fault keeps it from listening.
  [[nodiscard]] bool start();
  // Checks that nothing is left behind.
  void end(Totals& totals);

  Node& node() const { return *node_; }
  // Null unless the port is bound.
  Client* client(std::uint16_t port);
  std::list<Client>& clients() { return clients_; }
  // It can fail while memory is short or the address is away.
  void bind(const PortPlan& port);
  Shortage& shortage() { return shortage_; }
  void fail_allocations(unsigned count) { context_.pool().fail_next(count); }

  // Returns whether anything happened.
  bool step();
  Time next_event();
  // As under SIGSTOP: events and completions pile up, and are seen late.
  void stall_until(Time time) { resumes_ = time; }
  bool is_stalled() const { return world_.now < resumes_; }

  void check_memory_is_bounded();
  void check_at_rest() const;
  // What keeps it from being at rest, or "".
  std::string unfinished_business() const;

 private:
  World& world_;
  const Address address_;
  Shortage shortage_;
  Context context_;
  LoopTransport loop_{context_};
  std::vector<std::unique_ptr<Attachment>> attachments_;
  Node* node_ = nullptr;
  std::list<Client> clients_;
  Time resumes_;
};

}  // namespace librds::sim
