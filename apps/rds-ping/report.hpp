// rds-ping's output, as text or JSON, and the tally behind its summary.
#pragma once

#include <cstdint>
#include <string>

#include "apps/common/histogram.hpp"
#include "apps/rds-ping/options.hpp"

namespace librds::tools::ping {

class Report {
 public:
  explicit Report(const Options& options) : options_(options) {}

  void reply(std::uint64_t number, Duration round_trip, const Endpoint& from, bool duplicate);
  // `reason` may be empty.
  void lost(std::uint64_t number, const std::string& reason);
  void send_failed(std::uint64_t number, const std::string& error);
  // `trouble` is why the connection is not up, or the failure that ended the run.
  void summary(std::uint64_t sent, const std::string& trouble);

  bool any_reply() const { return round_trips_.count() > 0; }

 private:
  void print(const std::string& text, const Json& json) const;

  const Options& options_;
  Histogram round_trips_;
  std::uint64_t lost_ = 0;
  std::uint64_t duplicates_ = 0;
  std::string last_error_;
};

}  // namespace librds::tools::ping
