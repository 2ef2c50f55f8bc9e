// How long a connection waits between attempts.
//
// The wait is random, below a ceiling that doubles. Attempts cost CPU time, so connections that are
// down for the same kind of reason form a crowd, and the ceiling rises with the size of the crowd.
// A thousand peers that have shut down therefore do not slow the search for one that is cut off.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "rds/base/settings.hpp"
#include "rds/base/types.hpp"

namespace librds {

class Backoff : Pinned {
 public:
  enum class Crowd : std::uint8_t {
    kLost,    // The peer was up, and no longer answers: it may be behind a partition.
    kAbsent,  // The peer has never been up, or its machine says that nothing listens.
    kIdle,    // Nothing waits for the peer.
  };
  using CrowdSizes = std::array<std::uint32_t, 3>;

  // All the connections of a process share `sizes`.
  Backoff(const Settings& settings, CrowdSizes& sizes)
      : settings_(settings), sizes_(sizes), ceiling_(settings.reconnect_min_delay) {}
  ~Backoff() { leave_crowd(); }

  void join(Crowd crowd);
  void leave_crowd();
  // Whether the connection is needed, and its crowd is so small that further attempts cost little.
  bool is_hurried() const;
  // Whether an attempt has failed since the last link that worked.
  bool is_retrying() const { return ceiling_ > settings_.reconnect_min_delay; }

  // The wait before the next attempt. Call `join` first.
  Duration next_delay(std::uint64_t random);
  // A link has worked, so the next outage starts with short waits again.
  void reset() { ceiling_ = settings_.reconnect_min_delay; }

 private:
  Duration ceiling_of_crowd() const;

  const Settings& settings_;
  CrowdSizes& sizes_;
  Duration ceiling_;
  std::optional<Crowd> crowd_;
};

}  // namespace librds
