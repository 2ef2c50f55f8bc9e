// A node's registered memory regions.
#pragma once

#include <deque>
#include <memory>
#include <set>
#include <unordered_map>

#include "rds/core/port.hpp"
#include "rds/core/timer.hpp"

namespace librds {

class Node;
class Socket;

// A freed key works for this long, unless it is invalidated: the message that frees a use-once
// region can overtake an unfenced read of it.
inline constexpr std::chrono::milliseconds kRegionGrace{250};

class Regions : Pinned {
 public:
  explicit Regions(Node& node);

  // Returns the cookie.
  Result<std::uint64_t> add(const Socket& owner, const RegionRequest& request);
  bool owns(const Socket& owner, std::uint32_t key) const;
  void free(std::uint32_t key, bool invalidate);
  // A transfer has used the key.
  void handle_use(const Socket& owner, std::uint32_t key);
  void handle_write(std::uint32_t key, std::uint64_t address, std::uint64_t size) const;
  void free_all(const Socket& owner);
  void revoke_freed();

  // The bytes that a transfer names, or nothing if they are not all in one live region.
  std::optional<MutableBytes> find(std::uint32_t key, std::uint64_t address,
                                   std::uint64_t size) const;
  std::size_t size() const { return live_.size() + freed_.size(); }

 private:
  struct Region {
    const Socket* owner;
    RegionRequest request;
    std::unique_ptr<Registration> registration;
  };
  struct Freed {
    Time revoke_at;
    std::unique_ptr<Registration> registration;
  };

  void revoke_until(Time time);

  Node& node_;
  std::unordered_map<std::uint32_t, Region> live_;
  std::set<std::pair<const Socket*, std::uint32_t>> keys_by_owner_;
  std::deque<Freed> freed_;
  Timer grace_timer_;
};

}  // namespace librds
