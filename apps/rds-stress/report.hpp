// rds-stress's output: Oracle's table, CSV rows or JSON.
#pragma once

#include <optional>
#include <string>

#include "apps/rds-stress/cpu.hpp"
#include "apps/rds-stress/key_meter.hpp"
#include "apps/rds-stress/options.hpp"
#include "apps/rds-stress/perfdata.hpp"
#include "apps/rds-stress/period.hpp"

namespace librds::tools::stress {

class Report {
 public:
  Report(const Options& options, KeyMeter& key_meter);

  // Measuring starts now.
  void begin();
  // Takes what happened since the last call. A last part of a second gets no row of its own.
  void add(const Tally& tally, bool whole_second);
  // `failure` is "" for a run that passed.
  void summary(const std::string& failure);
  // Stands in for the summary of a run that could not start.
  static void no_run(const Options& options, const std::string& failure);

  const Period& total() const { return total_; }

 private:
  void print_parameters() const;
  void print_row(const Period& period, const char* suffix) const;
  void print_keys();
  void print_percentiles() const;
  void print_histogram() const;
  Json to_json(const char* type, const Period& period) const;

  const Options& options_;
  const Parameters& parameters_;
  KeyMeter& key_meter_;
  std::optional<Perfdata> perfdata_;
  Clock::time_point last_time_;
  CpuTimes first_cpu_;
  CpuTimes last_cpu_;
  Period total_;
};

}  // namespace librds::tools::stress
