// A process that holds one socket. It uses the mailbox's own lists and descriptor, and brings them
// to each new host as the library's client does.
#pragma once

#include <set>

#include "rds/mailbox/outbox.hpp"
#include "rds/mailbox/reader.hpp"
#include "rds/mailbox/ring_writer.hpp"
#include "tests/sim/take_over/host_process.hpp"

namespace librds::sim {

class Program;
using Programs = std::map<std::pair<Address, std::uint16_t>, std::unique_ptr<Program>>;

class Program : Pinned {
 public:
  Program(World& world, const Programs& all, const Endpoint& local, HostProcess& host);

  const Endpoint& local() const { return local_; }
  // Whether it can make calls now.
  bool runs() const { return fate_ <= Fate::kOutOfStep && world_.now >= stopped_until_; }
  bool is_owed_everything() const { return fate_ == Fate::kSound; }
  Readiness readiness() const { return reader_->readiness(Bell::kShow); }

  void send(const Endpoint& to, std::uint32_t size);
  void cancel(const Endpoint& to);
  // Opens a ring to that port of its own address, or enlarges the one that it has.
  void ask_for_ring(std::uint16_t port);
  bool has_rings() const { return !rings_.empty(); }
  unsigned ring_messages() const { return ring_messages_; }
  void read(unsigned most);
  void shrink() { OutboxWriter(*mailbox_).shrink(); }

  // Faults. None may harm another program.
  void stop_until(Time time);
  void exit();
  void write_garbage();

  // It looks for the next host at that time.
  void lose_host(Time returns);
  Time next_return() const { return std::max(returns_, stopped_until_); }
  bool has_host() const { return host_ != nullptr; }
  void rejoin(HostProcess& host);

  // While the hosts are at rest: reads what there is, if the descriptor says so.
  void read_as_event_loop();
  // What keeps it from being at rest, or null.
  const char* unfinished_business() const;
  // Excuses its messages that went to or came from a program which has met with a fault.
  void excuse_losses() const;

 private:
  enum class Fate : std::uint8_t {
    kSound,
    kOutOfStep,  // It has missed more than one change of host while it was stopped.
    kWritesGarbage,
    kGone,
  };
  struct Sent {
    MessageId id;
    Endpoint to;
  };

  struct Ring {
    std::unique_ptr<RingWriter> writer;
    Mapping head;  // These two are for writing garbage.
    Mapping first_area;
  };

  // program_rings.cpp
  bool send_through_ring(const Outgoing& outgoing);
  void spoil_ring();
  // Whether another program has written over its ring to this one.
  bool has_spoilt_ring() const;

  HostProcess::Visitor visitor() const;
  const Program& program_at(const Endpoint& endpoint) const;
  Place append(const Outgoing& outgoing, SendRecord::Kind kind);
  void take(const Incoming& incoming);
  void take_cookies();
  void end_call();
  void end();

  World& world_;
  const Programs& all_;
  const Endpoint local_;
  const std::uint64_t inode_;
  std::optional<Descriptor::Pair> ends_;
  std::shared_ptr<Mailbox> mailbox_;
  std::unique_ptr<MailboxReader> reader_;
  std::map<std::uint16_t, Ring> rings_;
  std::shared_ptr<attach::Deeds> deeds_;
  HostProcess* host_;

  Fate fate_ = Fate::kSound;
  bool has_written_garbage_ = false;
  std::set<std::uint16_t> spoilt_ports_;
  Time stopped_until_;
  Time returns_ = kNever;
  unsigned hosts_missed_ = 0;
  unsigned refusals_ = 0;
  unsigned ring_messages_ = 0;
  bool was_stopped_ = false;  // Since it last had a host and ran

  std::vector<Sent> sent_;
  std::vector<Place> places_;
  std::set<std::uint32_t> awaited_cookies_;
  std::set<Address> peers_up_;
};

}  // namespace librds::sim
