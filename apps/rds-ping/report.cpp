#include "apps/rds-ping/report.hpp"

#include <fmt/core.h>

#include <utility>

namespace librds::tools::ping {
namespace {

Json event(const std::string& type, std::uint64_t number) {
  Json json;
  json.text("type", type).integer("number", number);
  return json;
}

std::int64_t whole_microseconds(Duration time) {
  return std::chrono::floor<std::chrono::microseconds>(time).count();
}

}  // namespace

void Report::print(const std::string& text, const Json& json) const {
  if (!options_.quiet) fmt::print("{}\n", options_.json ? json.to_string() : text);
}

void Report::reply(std::uint64_t number, Duration round_trip, const Endpoint& from,
                   bool duplicate) {
  std::string text = fmt::format(" {:3}: {} usec", number, whole_microseconds(round_trip));
  if (!from.same_host(options_.destination)) text += fmt::format(" ({})", from.host());
  if (duplicate) {
    text += " DUP!";
    ++duplicates_;
  } else {
    round_trips_.add(round_trip);
  }
  print(text, event("reply", number)
                  .real("rtt_us", in_microseconds(round_trip))
                  .text("from", from.host())
                  .boolean("duplicate", duplicate));
}

void Report::lost(std::uint64_t number, const std::string& reason) {
  ++lost_;
  const bool is_news = std::exchange(last_error_, reason) != reason && !reason.empty();
  print(fmt::format(" {:3}: lost{}", number, is_news ? ": " + reason : ""),
        event("lost", number).text("error", reason));
}

void Report::send_failed(std::uint64_t number, const std::string& error) {
  ++lost_;
  last_error_ = error;
  print(fmt::format(" {:3}: ERROR: {}", number, error),
        event("error", number).text("error", error));
}

void Report::summary(std::uint64_t sent, const std::string& trouble) {
  if (!trouble.empty()) last_error_ = trouble;
  if (last_error_.empty() && !any_reply()) {
    last_error_ = "the connection reports no error; the peer may be stalled, or ignore pings";
  }
  const std::string destination = options_.destination.host();
  const std::uint64_t answered = round_trips_.count();
  const std::uint64_t waiting = sent - answered - lost_;

  if (options_.json) {
    Json json;
    json.text("type", "summary")
        .text("source", options_.source.host())
        .text("destination", destination)
        .integer("sent", sent)
        .integer("answered", answered)
        .integer("lost", lost_)
        .integer("waiting", waiting)
        .integer("duplicates", duplicates_)
        .text("last_error", last_error_);
    any_reply() ? json.object("rtt_us", round_trips_.to_json()) : json.null("rtt_us");
    fmt::print("{}\n", json.to_string());
  } else {
    fmt::print("--- {} from {} ---\n", destination, options_.source.host());
    fmt::print("{} sent, {} answered, {} lost ({:.3g}%){}{}\n", sent, answered, lost_,
               sent == 0 ? 0 : 100.0 * lost_ / sent,
               waiting == 0 ? "" : fmt::format(", {} still waiting", waiting),
               duplicates_ == 0 ? "" : fmt::format(", {} duplicates", duplicates_));
    if (any_reply()) {
      // This line says "us", so that a script that picks out reply lines by "usec" skips it.
      fmt::print("rtt us: min {}  median {}  mean {}  max {}\n",
                 whole_microseconds(round_trips_.least()),
                 whole_microseconds(round_trips_.percentile(50)),
                 whole_microseconds(round_trips_.mean()), whole_microseconds(round_trips_.most()));
    }
  }
  if (!any_reply()) {
    fmt::print(stderr, "rds-ping: no reply from {}: {}\n", destination, last_error_);
  }
}

}  // namespace librds::tools::ping
