// TCP in memory, behind the transport's seam, with faults. One seed decides everything.
//
// It keeps the habits of Linux that RDS depends on: bytes are acknowledged when they reach the
// other host, even in a listener's backlog; they stay readable after a reset; and closing a socket
// with unread bytes resets its stream.
#pragma once

#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "transport/tcp/network.hpp"

namespace librds::tcp {

class FakeHost;

class FakeNetwork : Pinned {
 public:
  struct Conditions {
    Duration min_delay = std::chrono::microseconds(50);
    Duration max_delay = std::chrono::microseconds(50);
    std::size_t buffer_size = 256 << 10;  // Of each socket, in each direction.
    unsigned short_percent = 0;           // Sends and receives that move less than they could.
  };

  explicit FakeNetwork(std::uint64_t seed) : random_(seed) {}

  Conditions conditions;

  Time now() const { return now_; }
  // Delivers what is due. Returns whether there was anything.
  bool advance_to(Time now);
  Time next_event() const;

  // Resets the streams between two addresses at both ends, and discards what is in flight.
  void reset(const Address& a, const Address& b);
  // Does that to one stream, once `count` more bytes have gone from one address to the other.
  void cut_after(const Address& from, const Address& to, std::size_t count);
  bool has_pending_cut() const { return !cuts_.empty(); }
  // Nothing passes. Streams time out in a long partition. After a short one, what was held up waits
  // for TCP's next try, and those come ever more rarely.
  void partition(const Address& a, const Address& b, bool is_apart);
  // Connecting to the address fails as if nothing listened.
  void refuse(const Address& address, bool refuses);
  // The address's streams end without a word to their other ends, as in a power cut.
  void vanish(const Address& address);
  // The address's new streams seem to come from the gateway.
  void put_behind_nat(const Address& address, const Address& gateway) {
    gateways_[address] = gateway;
  }
  // Bytes that are on their way from an address disappear, and the stream goes on.
  void make_hole(const Address& from, std::size_t offset, std::size_t count);

 private:
  friend class FakeHost;

  struct Segment {
    enum class Kind : std::uint8_t { kSyn, kSynAck, kData, kFin, kReset };
    Kind kind;
    Time due;
    std::vector<std::byte> bytes;
  };

  struct End {
    enum class State : std::uint8_t { kListening, kConnecting, kEstablished, kDead };
    State state;
    Endpoint local;
    Endpoint remote;
    int other = -1;
    int error = 0;
    std::deque<int> backlog;
    std::deque<Segment> in_flight;
    std::size_t unacknowledged = 0;
    std::deque<std::byte> received;
    Time times_out = kNever;
    Time stuck_since = kNever;  // While it waits for that next try
    bool sent_fin = false;
    bool received_fin = false;
    bool takes_no_more = false;
    bool resets_on_close = false;
    bool is_closed = false;
  };

  using Route = std::pair<Address, Address>;

  int add_end(End::State state, const Endpoint& local, const Endpoint& remote);
  End* find(int socket);
  End* find_listener(const Endpoint& local);
  bool is_apart(const End& end) const;
  Time held_up_since(const End& end) const;
  bool can_deliver(const End& end) const;
  void post(End& end, Segment::Kind kind, std::vector<std::byte> bytes = {});
  void deliver(int socket, End& end);
  void deliver_syn(int socket, End& end);
  void deliver_data(End& end, End& other, Segment segment);
  static void kill(End& end, int error);
  void close(int socket);
  std::size_t maybe_shorten(std::size_t count);

  std::mt19937_64 random_;
  Time now_ = Time(std::chrono::hours(1));
  std::map<int, End> ends_;
  int next_socket_ = 0;
  std::map<Route, Time> partitions_;  // And when each began
  std::map<Address, Address> gateways_;
  std::set<Address> refusing_;
  std::map<Route, std::size_t> cuts_;
};

// What one process sees of the network. It stands in for the reactor too.
class FakeHost final : public Network {
 public:
  FakeHost(FakeNetwork& network, std::vector<Address> addresses)
      : network_(network), addresses_(std::move(addresses)) {}

  // One round: the ready sockets, then the sources. Returns whether anything happened.
  bool poll();

  std::size_t max_sockets = std::numeric_limits<std::size_t>::max();
  unsigned failing_watches = 0;  // So many of the next watches fail.
  // Packets from the peers come at least this often, even while ours are lost.
  Duration longest_silence = Duration::max();
  // Where the host's listeners and streams are on the network, if not at the address that it
  // believes it has. So two hosts can believe in the same one.
  std::optional<Address> place;
  std::size_t open_sockets() const { return sockets_.size(); }

  struct Tally {
    std::size_t sends = 0;
    std::size_t receives = 0;
    std::size_t accepts = 0;
    std::size_t largest_batch = 0;
  };
  Tally tally;

  std::size_t room() override { return max_sockets - std::min(max_sockets, sockets_.size()); }
  Result<int> listen(const Endpoint& local) override;
  Result<int> connect(const Address& local, const Endpoint& remote) override;
  int connect_result(int socket) override;
  void run(std::span<Operation> operations) override;
  Status watch(int socket, Ready wanted, ReadyObserver& observer) override;
  void unwatch(int socket) override { sockets_.at(socket) = {}; }
  void add(PollSource& source) override { sources_.push_back(source); }
  void shutdown(int socket, Shutdown how) override;
  void reset_on_close(int socket) override { end_of(socket).resets_on_close = true; }
  void close(int socket) override;
  Result<std::uint64_t> unacknowledged_bytes(int socket) override;
  Progress progress(int socket) override;
  PortPair ports(int socket) override;

 private:
  using End = FakeNetwork::End;

  struct Interest {
    Ready wanted;
    ReadyObserver* observer = nullptr;
  };

  // Throws if the socket is not open here.
  End& end_of(int socket);
  Ready readiness(const End& end) const;
  std::int64_t accept(End& listener, SocketAddress& peer);
  std::int64_t send(End& end, std::span<const iovec> pieces);
  std::int64_t receive(End& end, std::span<const iovec> pieces);

  FakeNetwork& network_;
  std::vector<Address> addresses_;
  std::map<int, Interest> sockets_;
  List<PollSource> sources_;
};

}  // namespace librds::tcp
