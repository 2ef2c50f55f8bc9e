#include "apps/rds-stress/report.hpp"

#include <fmt/core.h>

#include <array>

namespace librds::tools::stress {
namespace {

struct Bucket {
  std::uint64_t from_microseconds;
  std::uint64_t count;
};

// The buckets start at 0, 2, 4, 8 microseconds and so on. The last has no upper end.
std::array<Bucket, 16> powers_of_two(const Histogram& histogram) {
  std::array<Bucket, 16> buckets{};
  std::uint64_t below = 0;
  for (std::size_t index = 0; index < buckets.size(); ++index) {
    const std::uint64_t up_to_here =
        index + 1 == buckets.size() ? histogram.count()
                                    : histogram.count_below(std::chrono::microseconds(2 << index));
    buckets[index] = {index == 0 ? 0 : 1U << index, up_to_here - below};
    below = up_to_here;
  }
  return buckets;
}

const char* mode_name(RdmaMode mode) {
  return mode == RdmaMode::kRead ? "read" : mode == RdmaMode::kWrite ? "write" : "alternate";
}

Json parameters_json(const Parameters& run) {
  Json json;
  json.text("active", run.active.host())
      .text("passive", run.passive.host())
      .integer("port", run.base_port)
      .integer("tasks", run.tasks)
      .integer("depth", run.depth)
      .integer("request_bytes", run.request_size)
      .integer("ack_bytes", run.ack_size)
      .integer("tos", run.tos)
      .boolean("one_way", run.one_way)
      .boolean("verify", run.verify)
      .boolean("async", run.confirms_sends)
      .integer("rdma_bytes", run.rdma.size)
      .integer("rdma_buffers", run.rdma.vectors)
      .text("rdma_mode", mode_name(run.rdma.mode));
  return json;
}

}  // namespace

Report::Report(const Options& options, KeyMeter& key_meter)
    : options_(options), parameters_(options.parameters), key_meter_(key_meter) {
  if (parameters_.show_parameters && !options.json) print_parameters();
  if (parameters_.show_perfdata && !options.json) perfdata_.emplace(parameters_);
}

void Report::print_parameters() const {
  const auto print = [](const char* name, const auto& value) {
    fmt::print("  {:<20} {}\n", name, value);
  };
  fmt::print("Parameters:\n");
  print("active side", parameters_.active.host());
  print("passive side", parameters_.passive.host());
  print("port", parameters_.base_port);
  print("tasks", parameters_.tasks);
  print("depth", parameters_.depth);
  print("request bytes", parameters_.request_size);
  print("ack bytes", parameters_.ack_size);
  print("type of service", parameters_.tos);
  print("one way", parameters_.one_way);
  print("verify", parameters_.verify);
  print("async", parameters_.confirms_sends);
  print("congestion monitor", parameters_.congestion_monitor);
  const RdmaParameters& rdma = parameters_.rdma;
  print("RDMA bytes", rdma.size);
  if (rdma.size == 0) return;
  print("RDMA buffers", rdma.vectors);
  print("RDMA mode", mode_name(rdma.mode));
  print("RDMA alignment", rdma.alignment);
  print("RDMA use once", rdma.use_once);
  print("RDMA use get-mr", rdma.use_get_mr);
  print("RDMA use fence", rdma.use_fence);
  print("RDMA cache regions", rdma.cache_regions);
}

void Report::begin() {
  last_time_ = Clock::now();
  if (options_.report_cpu) first_cpu_ = last_cpu_ = CpuTimes::now();
  if (perfdata_) {
    perfdata_->begin();
  } else if (!options_.json) {
    fmt::print("{:>4} {:>6} {:>6} {:>10} {:>10} {:>10} {:>7} {:>8} {:>5}\n", "tsks", "tx/s", "rx/s",
               "tx+rx K/s", "mbi K/s", "mbo K/s", "tx us/c", "rtt us", "cpu %");
  }
}

void Report::add(const Tally& tally, bool whole_second) {
  const Clock::time_point now = Clock::now();
  Period period{now - std::exchange(last_time_, now), tally};
  total_.length += period.length;
  total_.tally += tally;
  if (options_.report_cpu) {
    const CpuTimes cpu = CpuTimes::now();
    period.cpu_percent = cpu.busy_percent_since(std::exchange(last_cpu_, cpu));
    total_.cpu_percent = cpu.busy_percent_since(first_cpu_);
  }
  if (!whole_second) return;

  if (!parameters_.summary_only) {
    if (options_.json) {
      fmt::print("{}\n", to_json("interval", period).to_string());
    } else if (perfdata_) {
      perfdata_->print_row(period);
    } else {
      print_row(period, "");
    }
  }
  if (parameters_.rdma.key_meter) print_keys();
}

void Report::print_row(const Period& period, const char* suffix) const {
  const Tally& tally = period.tally;
  fmt::print("{:4} {:6.0f} {:6.0f} {:10.2f} {:10.2f} {:10.2f} {:7.2f} {:8.2f} {:5.2f}{}\n",
             parameters_.tasks, period.per_second(tally.requests_sent),
             period.per_second(tally.requests_received),
             period.kibibytes_per_second(tally.message_bytes),
             period.kibibytes_per_second(tally.rdma_bytes_in),
             period.kibibytes_per_second(tally.rdma_bytes_out), period.send_microseconds(),
             period.round_trip_microseconds(), period.cpu_percent.value_or(-1), suffix);
}

void Report::print_keys() {
  const KeyMeter::Reading reading = key_meter_.take(Clock::now());
  std::string line = fmt::format("RDMA keys: {} issued, {} of them reused", reading.issued,
                                 reading.reuses.count());
  if (reading.reuses.count() > 0) {
    line += fmt::format(", after at least {:.6f} s and on average {:.6f} s",
                        in_seconds(reading.reuses.least()), in_seconds(reading.reuses.mean()));
  }
  print_note(options_, line);
}

void Report::summary(const std::string& failure) {
  if (options_.json) {
    Json json = to_json("summary", total_);
    json.object("parameters", parameters_json(parameters_));
    if (options_.show_histogram) {
      std::vector<Json> buckets;
      for (const Bucket& bucket : powers_of_two(total_.tally.round_trips)) {
        buckets.emplace_back().integer("from_us", bucket.from_microseconds);
        buckets.back().integer("count", bucket.count);
      }
      json.array("histogram", buckets);
    }
    json.boolean("ok", failure.empty()).text("error", failure);
    return fmt::print("{}\n", json.to_string());
  }
  if (!parameters_.summary_only) fmt::print("{}\n", std::string(45, '-'));
  print_row(total_, "  (average)");
  print_percentiles();
  if (options_.show_histogram) print_histogram();
}

void Report::no_run(const Options& options, const std::string& failure) {
  if (!options.json) return;
  fmt::print(
      "{}\n",
      Json().text("type", "summary").boolean("ok", false).text("error", failure).to_string());
}

void Report::print_percentiles() const {
  const Histogram& times = total_.tally.round_trips;
  if (times.count() == 0) return;
  fmt::print(
      "round trip us: min {:.2f}  p50 {:.2f}  p90 {:.2f}  p99 {:.2f}  p99.9 {:.2f}  max {:.2f}\n",
      in_microseconds(times.least()), in_microseconds(times.percentile(50)),
      in_microseconds(times.percentile(90)), in_microseconds(times.percentile(99)),
      in_microseconds(times.percentile(99.9)), in_microseconds(times.most()));
}

void Report::print_histogram() const {
  fmt::print("\n{:>8} {:>12}\n", "from us", "round trips");
  for (const Bucket& bucket : powers_of_two(total_.tally.round_trips)) {
    fmt::print("{:8} {:12}\n", bucket.from_microseconds, bucket.count);
  }
}

Json Report::to_json(const char* type, const Period& period) const {
  const Tally& tally = period.tally;
  Json json;
  json.text("type", type)
      .real("seconds", in_seconds(period.length))
      .integer("requests_sent", tally.requests_sent)
      .integer("requests_received", tally.requests_received)
      .integer("acks_received", tally.round_trips.count())
      .integer("congested_sends", tally.congested_sends)
      .integer("confirmed_sends", tally.confirmed_sends)
      .real("tx_per_s", period.per_second(tally.requests_sent))
      .real("rx_per_s", period.per_second(tally.requests_received))
      .real("kib_per_s", period.kibibytes_per_second(tally.message_bytes))
      .real("rdma_in_kib_per_s", period.kibibytes_per_second(tally.rdma_bytes_in))
      .real("rdma_out_kib_per_s", period.kibibytes_per_second(tally.rdma_bytes_out))
      .real("send_us", period.send_microseconds());
  tally.round_trips.count() > 0 ? json.object("rtt_us", tally.round_trips.to_json())
                                : json.null("rtt_us");
  period.cpu_percent ? json.real("cpu_percent", *period.cpu_percent) : json.null("cpu_percent");
  return json;
}

}  // namespace librds::tools::stress
