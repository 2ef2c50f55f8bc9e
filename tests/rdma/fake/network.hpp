// An RDMA fabric in memory, on a virtual clock. One seed decides every delay and every fault.
//
// It is as unkind as real devices may be: a send queue's slots are freed only when a completion is
// polled, local memory is read as late as possible, and a queue pair that dies in the middle of a
// SEND keeps a shared receive buffer. What real verbs would punish is recorded as a violation.
//
// To drive it: move the clock with run_until, at most to next_time, and poll each transport.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "transport/rdma/fabric.hpp"

namespace librds::rdma::fake {

class FakeDevice;
class FakeId;
class FakeQueuePair;
class Network;

// The calls that can be made to fail.
enum class Call : std::uint8_t {
  kFindPort,
  kOpenDevice,
  kCreateId,
  kListen,
  kResolveAddress,
  kSetServiceType,
  kResolveRoute,
  kCopyRoute,
  kPrepare,
  kConnect,
  kEstablish,
  kAccept,
  kDisconnect,
  kRegisterMemory,
  kCreateCompletionQueue,
  kCreateSharedQueue,
  kCreateQueuePair,
  kPostSend,
  kPostReceive,
};
inline constexpr int kCalls = static_cast<int>(Call::kPostReceive) + 1;

// Such as "resolve_address".
const char* name_of(Call call);

// Each may be changed at any time. A delay is the most that a random one can be.
struct Faults {
  Duration event_delay{};  // Events of one id stay in order; those of different ids do not.
  Duration receive_completion_delay{};
  Duration send_completion_delay{};
  double call_failure_chance = 0;
  double resolve_error_chance = 0;
  double cm_loss_chance = 0;  // For each message that the connection manager sends
  double break_chance = 0;    // For each work request
  // Breaks the queue pair at this many work requests from now: before, during or after it.
  std::optional<std::uint64_t> break_after;
  bool never_resolves = false;
  bool ignores_disconnects = false;
  bool never_flushes = false;
};

struct Statistics {
  std::uint64_t work_requests = 0;
  std::uint64_t post_calls = 0;
  std::uint64_t polls = 0;
  std::uint64_t signaled = 0;
  std::uint64_t inlined = 0;
  std::uint64_t full_queue_refusals = 0;
  std::uint64_t receiver_not_ready = 0;
  std::uint64_t buffers_swallowed = 0;
  std::uint64_t destroyed_undrained = 0;
};

struct Resources {
  std::size_t devices = 0;
  std::size_t ids = 0;
  std::size_t queue_pairs = 0;
  std::size_t completion_queues = 0;
  std::size_t shared_queues = 0;
  std::size_t regions = 0;
  std::size_t locked_bytes = 0;

  friend bool operator==(const Resources&, const Resources&) = default;
};

// A machine with one device. It outlives the processes that run on it, one at a time.
class Host : Pinned {
 public:
  Host(Network& network, const Address& address);
  ~Host();

  Network& network() const { return network_; }
  const Address& address() const { return address_; }
  std::unique_ptr<Fabric> make_fabric();

  // `count` calls fail, after `skip` more have succeeded.
  void fail_next(Call call, int code, unsigned count = 1, unsigned skip = 0);
  void break_queue_pairs();
  // The completion queue or the shared receive queue of the queue pair with the lowest number.
  void break_shared_queue(bool is_for_receives);
  // The device is back only once all that was made on it has been destroyed.
  void remove_device();
  void restore_device() { wants_device_ = true; }
  bool has_device() const;
  // As a failover does. What was connected or listening through the old port hears nothing more.
  void move_address(std::uint8_t to_port, bool leaves_interface);

  // Oldest first.
  std::vector<CmId*> ids() const;
  CmId* listening_id() const;
  void inject(CmId& id, Event::Kind kind, int status = 0, Bytes private_data = {});

  Faults faults;
  Device::Limits limits{16384, 16384, 32767, true};
  std::size_t locked_memory_limit = SIZE_MAX;
  std::uint8_t service_level = 0;  // Of every route that it resolves
  bool port_is_taken = false;
  Statistics statistics;
  Resources resources;
  // Sees each work request as it is carried out, with the bytes of a SEND.
  std::function<void(const WorkRequest&, Bytes)> tap;
  // Sees each CM call, such as "set_service_type 37".
  std::function<void(const std::string&)> trace;

 private:
  friend class FakeDevice;
  friend class FakeFabric;
  friend class FakeId;
  friend class FakeQueuePair;
  friend class FakeRegion;
  friend class FakeSharedQueue;

  struct Failure {
    int code = 0;
    unsigned count = 0;
    unsigned skip = 0;
  };

  Status attempt(Call call, const std::string& detail = {});
  // Not before `earliest`, which it moves on.
  void queue_event(Event event, Time& earliest);
  void discard_events(const std::function<bool(const Event&)>& matches);

  Network& network_;
  Address address_;
  std::map<Call, Failure> failures_;
  std::uint8_t port_ = 1;
  bool wants_device_ = true;
  bool removing_ = false;
  std::map<std::uint64_t, FakeId*> ids_;
  std::vector<FakeDevice*> devices_;
  std::map<std::uint32_t, FakeQueuePair*> queue_pairs_;
  std::multimap<Time, Event> events_;
};

class Network : Pinned {
 public:
  explicit Network(std::uint64_t seed) : random_(seed) {}

  Host& add_host(const Address& address);
  Host* find_host(const Address& address) const;

  Time now() const { return now_; }
  // When something next happens or becomes visible, or kNever.
  Time next_time() const { return due_.empty() ? kNever : due_.begin()->first; }
  void run_until(Time time);

  // Nothing passes from one to the other. It takes two calls to part them both ways.
  void block(const Host& from, const Host& to) { blocked_.emplace(from.address(), to.address()); }
  void partition(const Host& a, const Host& b);
  void heal() { blocked_.clear(); }
  bool passes(const Host& from, const Host& to) const;

  const std::vector<std::string>& violations() const { return violations_; }

  Duration latency = std::chrono::microseconds(5);

  // For the fake's own parts.
  void at(Time time, std::function<void()> action) { due_.emplace(time, std::move(action)); }
  // A random time up to `delay` from now and not before `earliest`, at which the driver wakes.
  Time later(Duration delay, Time earliest);
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }
  bool chance(double probability);
  std::uint64_t next_serial() { return ++serial_; }
  void violation(std::string what) { violations_.push_back(std::move(what)); }

 private:
  std::mt19937_64 random_;
  Time now_{std::chrono::hours(1)};
  std::uint64_t serial_ = 0;
  std::vector<std::string> violations_;
  std::multimap<Time, std::function<void()>> due_;
  std::set<std::pair<Address, Address>> blocked_;
  std::map<Address, std::unique_ptr<Host>> hosts_;
};

}  // namespace librds::rdma::fake
