#include "bench/workload.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "apps/common/failure.hpp"
#include "apps/common/histogram.hpp"
#include "bench/usage.hpp"

namespace librds::bench {
namespace {

using Clock = std::chrono::steady_clock;

enum class Phase : std::uint8_t { kWarmUp, kMeasured, kLast };

// Messages side by side. Each is its number and phase, then a fixed pattern; all of it is checked.
class Messages {
 public:
  Messages(std::size_t size, std::size_t count)
      : size_(size), pattern_(size), bytes_(size * count) {
    for (std::size_t i = 0; i < size; ++i) pattern_[i] = static_cast<std::byte>(i * 31 + i / 251);
    for (std::size_t i = 0; i < count; ++i) std::ranges::copy(pattern_, &bytes_[i * size]);
  }

  MutableBytes bytes() { return bytes_; }

  void stamp(std::size_t index, Phase phase) {
    const std::uint64_t mark = next_++ << 2 | static_cast<std::uint64_t>(phase);
    std::memcpy(&bytes_[index * size_], &mark, sizeof mark);
  }

  Phase check(std::size_t index) {
    const std::byte* message = &bytes_[index * size_];
    std::uint64_t mark = 0;
    std::memcpy(&mark, message, sizeof mark);
    if (mark >> 2 != next_++) throw tools::Failure("a message is lost, repeated or out of order");
    if (std::memcmp(message + sizeof mark, pattern_.data() + sizeof mark, size_ - sizeof mark) !=
        0) {
      throw tools::Failure("a message is corrupt");
    }
    return static_cast<Phase>(mark & 3);
  }

  Phase phase_of_first() const {
    std::uint64_t mark = 0;
    std::memcpy(&mark, bytes_.data(), sizeof mark);
    return static_cast<Phase>(mark & 3);
  }

  Phase receive_one(System& system) {
    if (system.receive(bytes_) != size_) throw tools::Failure("a message has the wrong length");
    return check(0);
  }

 private:
  std::size_t size_;
  std::vector<std::byte> pattern_;
  std::vector<std::byte> bytes_;
  std::uint64_t next_ = 0;
};

// Counts the messages of the measured phase, and what the process uses during it.
class Meter {
 public:
  explicit Meter(const Plan& plan) : plan_(plan) {}

  // The client's clock starts after the first exchange, when the connection is up.
  void start_clock() { start_ = Clock::now(); }
  Phase phase_at(Clock::time_point now) const {
    if (now < start_ + plan_.warm_up) return Phase::kWarmUp;
    return messages_ == 0 || now < before_.time + plan_.length ? Phase::kMeasured : Phase::kLast;
  }

  void count(Phase phase, std::size_t messages = 1) {
    if (phase == Phase::kWarmUp) return;
    if (!std::exchange(is_running_, true)) {
      before_ = Usage::now(plan_.helper);
    } else {
      messages_ += messages;
    }
  }

  tools::Json finish() const {
    const Usage after = Usage::now(plan_.helper);
    tools::Json figures;
    figures.integer("messages", messages_)
        .integer("ns", (after.time - before_.time).count())
        .integer("cpu_ns", (after.cpu - before_.cpu).count())
        .integer("allocations", after.allocations - before_.allocations);
    return figures;
  }

 private:
  const Plan& plan_;
  Clock::time_point start_;
  bool is_running_ = false;
  Usage before_;
  std::uint64_t messages_ = 0;
};

// Brings the connection up, or makes sure that neither end leaves before the other has finished.
void meet(System& system, const Plan& plan) {
  Messages out(plan.size, 1);
  Messages in(plan.size, 1);
  out.stamp(0, Phase::kWarmUp);
  if (plan.is_server) in.receive_one(system);
  system.send(out.bytes());
  if (!plan.is_server) in.receive_one(system);
}

tools::Json echo(System& system, const Plan& plan) {
  Meter meter(plan);
  Messages message(plan.size, 1);
  for (Phase phase = Phase::kWarmUp; phase != Phase::kLast; meter.count(phase)) {
    phase = message.receive_one(system);
    system.send(message.bytes());
  }
  return meter.finish();
}

tools::Json ping(System& system, const Plan& plan) {
  Meter meter(plan);
  Messages out(plan.size, 1);
  Messages in(plan.size, 1);
  tools::Histogram times;
  meter.start_clock();
  Clock::time_point sent = Clock::now();
  for (Phase phase = Phase::kWarmUp; phase != Phase::kLast; meter.count(phase)) {
    phase = meter.phase_at(sent);
    out.stamp(0, phase);
    system.send(out.bytes());
    in.receive_one(system);
    const Clock::time_point answered = Clock::now();
    if (phase != Phase::kWarmUp) times.add(answered - sent);
    sent = answered;
  }
  tools::Json figures = meter.finish();
  figures.object("round_trip_us", times.to_json());
  return figures;
}

tools::Json pour(System& system, const Plan& plan) {
  // Often enough to end on time, and so seldom that reading the clock costs nothing.
  const std::size_t calls_per_look = std::max<std::size_t>(4096 / plan.size / plan.batch, 1);
  Meter meter(plan);
  Messages out(plan.size, plan.batch);
  meter.start_clock();
  Phase phase = Phase::kWarmUp;
  for (std::size_t calls = 0; phase != Phase::kLast; meter.count(phase, plan.batch)) {
    if (++calls == calls_per_look) {
      calls = 0;
      phase = meter.phase_at(Clock::now());
    }
    for (std::size_t i = 1; i < plan.batch; ++i)
      out.stamp(i - 1, std::min(phase, Phase::kMeasured));
    out.stamp(plan.batch - 1, phase);
    if (plan.batch == 1) {
      system.send(out.bytes());
    } else {
      system.send_batch(out.bytes(), plan.size);
    }
  }
  return meter.finish();
}

void stop_process_for(std::chrono::nanoseconds time) {
  sigevent resume{};
  resume.sigev_notify = SIGEV_SIGNAL;
  resume.sigev_signo = SIGCONT;
  timer_t timer{};
  if (::timer_create(CLOCK_MONOTONIC, &resume, &timer) != 0)
    tools::fail_system_call("cannot create a timer");
  // It repeats, in case it first fires before the process has stopped.
  const std::lldiv_t parts = std::lldiv(time.count() + 1'000'000, std::nano::den);
  const itimerspec period{{parts.quot, parts.rem}, {parts.quot, parts.rem}};
  ::timer_settime(timer, 0, &period, nullptr);
  std::raise(SIGSTOP);
  ::timer_delete(timer);
}

tools::Json drain(System& system, const Plan& plan) {
  Meter meter(plan);
  Messages in(plan.size, plan.batch);
  // Lets the queues at both ends fill once, so that none is still growing when measured.
  stop_process_for(plan.warm_up / 4);
  std::this_thread::sleep_for(plan.warm_up / 4);
  for (Phase phase = Phase::kWarmUp; phase != Phase::kLast;) {
    if (plan.batch == 1) {
      meter.count(phase = in.receive_one(system));
      continue;
    }
    const std::size_t count = system.receive_batch(in.bytes(), plan.size);
    for (std::size_t i = 0; i < count; ++i) meter.count(phase = in.check(i));
  }
  return meter.finish();
}

// Runs `step` over and over on each of the plan's threads, until it returns false there.
void repeat_on_threads(const Plan& plan, const std::function<bool(unsigned)>& step) {
  std::vector<std::future<void>> threads;
  threads.reserve(plan.threads);
  for (unsigned index = 0; index < plan.threads; ++index) {
    threads.push_back(std::async(std::launch::async, [&, index] {
      while (step(index)) {
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

// The client checks the answers, so these threads need not.
tools::Json echo_on_threads(System& system, const Plan& plan) {
  Meter meter(plan);
  std::mutex meter_mutex;
  std::vector<Messages> buffers(plan.threads, Messages(plan.size, 1));
  repeat_on_threads(plan, [&](unsigned index) {
    Messages& message = buffers[index];
    system.receive(message.bytes());
    system.send(message.bytes());
    const std::lock_guard lock(meter_mutex);
    meter.count(message.phase_of_first());
    return message.phase_of_first() != Phase::kLast;
  });
  return meter.finish();
}

// One thread's two systems, and the messages between them. It shares no cache line with another.
struct alignas(128) Pair {
  static constexpr int kBurst = 32;

  void move_burst() {
    for (int i = 0; i < kBurst; ++i) {
      out.stamp(0, Phase::kMeasured);
      sender->send(out.bytes());
    }
    for (int i = 0; i < kBurst; ++i) in.receive_one(*receiver);
  }

  std::unique_ptr<System> sender;
  std::unique_ptr<System> receiver;
  Messages out;
  Messages in;
};

}  // namespace

tools::Json run_shared_round_trips(System& system, const Plan& plan) {
  meet(system, plan);
  if (plan.is_server) return echo_on_threads(system, plan);
  tools::Json figures = ping(system, plan);
  Messages farewell(plan.size, 1);
  for (unsigned ended = 1; ended < plan.threads; ++ended) {
    farewell.stamp(0, Phase::kLast);
    system.send(farewell.bytes());
    system.receive(farewell.bytes());
  }
  return figures;
}

tools::Json run_bursts(const Factory& factory, const Setup& setup, const Plan& plan) {
  std::vector<Pair> pairs;
  pairs.reserve(plan.threads);
  for (unsigned index = 0; index < plan.threads; ++index) {
    Setup there = setup;
    there.local = setup.local.with_port(setup.local.port() + 2 * index);
    there.peer = setup.peer.with_port(setup.local.port() + 2 * index + 1);
    Setup back = there;
    std::swap(back.local, back.peer);
    pairs.push_back({factory(there), factory(back), {plan.size, 1}, {plan.size, 1}});
  }
  std::atomic<std::uint64_t> bursts = 0;
  const auto run_for = [&](tools::Duration time) {
    const Clock::time_point end = Clock::now() + time;
    repeat_on_threads(plan, [&](unsigned index) {
      pairs[index].move_burst();
      ++bursts;
      return Clock::now() < end;
    });
  };
  run_for(plan.warm_up);
  bursts = 0;
  Meter meter(plan);
  meter.count(Phase::kMeasured);
  run_for(plan.length);
  meter.count(Phase::kMeasured, bursts * Pair::kBurst);
  return meter.finish();
}

tools::Json run_round_trips(System& system, const Plan& plan) {
  meet(system, plan);
  return plan.is_server ? echo(system, plan) : ping(system, plan);
}

tools::Json run_one_way(System& system, const Plan& plan) {
  meet(system, plan);
  tools::Json figures = plan.is_server ? drain(system, plan) : pour(system, plan);
  // The server speaks first here, because a batch must not swallow the client's message.
  Plan reversed = plan;
  reversed.is_server = !plan.is_server;
  meet(system, reversed);
  return figures;
}

tools::Json run_idle(System& system, const Plan& plan) {
  meet(system, plan);
  Meter meter(plan);
  if (!plan.is_server) std::this_thread::sleep_for(plan.warm_up);
  meter.count(Phase::kMeasured);
  if (!plan.is_server) std::this_thread::sleep_for(plan.length);
  tools::Json figures = meter.finish();
  meet(system, plan);
  return figures;
}

}  // namespace librds::bench
