// One-sided operations of an attached socket. The device belongs to the host and cannot reach this
// process's memory, so each region and transfer works on a shadow in shared memory, which is a copy
// of the program's bytes.
//
// A region is copied byte by byte, so that neither side's change undoes the other's: out before
// each send, and in before each message is delivered. Where both have changed a byte, the peer
// wins.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <unordered_map>

#include "rds/attach/control_socket.hpp"
#include "rds/attach/write_marks.hpp"
#include "rds/io/shared_memory.hpp"

namespace librds::attach {

class Shadows : Pinned {
 public:
  using Ask = std::function<Result<Answer>(const Request&)>;

  explicit Shadows(Ask ask) : ask_(std::move(ask)) {}

  Result<std::uint64_t> register_region(const RegionRequest& request);
  Status free_region(std::uint64_t cookie, bool invalidate);
  bool has_regions() const { return !regions_.empty(); }
  // Before a send, which may invite the peer to read: copies out what the application has changed.
  void handle_send(const Outgoing& outgoing);
  // Before a message is delivered: copies in what peers have changed.
  void handle_receive(const Incoming& incoming);

  // Transfers that were running are dropped, and every key is revoked.
  void handle_host_gone();
  // Forgets a region whose key was revoked with its host. False if the cookie names none.
  bool forget_if_revoked(std::uint64_t cookie);

  // Sends `request`, a kTransfer, with the transfer.
  Status send_with_transfer(Request request, const Transfer& transfer, bool reports_errors);
  // Fetches the host's notices, completes their transfers, and keeps those that were asked for.
  void collect_notices();
  bool has_notices() const { return !notices_.empty(); }
  bool is_in_use() const { return has_regions() || has_notices(); }
  std::size_t take_notices(std::span<TransferNotice> into);

 private:
  struct Shadow {
    MutableBytes bytes() const { return WriteMarks::shadow_in(mapping.bytes()); }

    std::uint32_t number;
    Mapping mapping;
    std::uint64_t host;  // `hosts_gone_` when the shadow was made
  };
  struct Region {
    void copy_in();
    void copy_out();

    RegionRequest request;
    Shadow shadow;
    std::size_t offset;  // Where the region begins in the shadow
    // The bytes as both sides last saw them, which tells whose change a difference is.
    std::vector<std::byte> agreed;
    // Where a control message has taken the cookie, if the region is for one use.
    std::optional<Endpoint> given_to;
    bool is_revoked = false;
  };
  struct Running {
    Transfer transfer;
    Shadow shadow;
    bool reports_errors;
    // Allocated before the transfer starts, so that its end cannot fail to be reported.
    std::list<TransferNotice> notice{1};
  };
  struct Idle {
    Time usable_from;
    Shadow shadow;
  };

  Result<Shadow> acquire(std::size_t size);
  // A peer can still reach a freed region's shadow during the grace period. Without the memory to
  // remember it, a shadow is not used again.
  void release(Shadow shadow, bool is_reachable);
  void complete(const TransferNotice& notice);

  Ask ask_;
  std::uint64_t hosts_gone_ = 0;
  std::map<std::size_t, std::deque<Idle>> idle_;        // By size; the soonest usable first.
  std::unordered_map<std::uint32_t, Region> regions_;   // By key.
  std::unordered_map<std::uint32_t, Running> running_;  // By the shadow's number.
  std::list<TransferNotice> notices_;
};

}  // namespace librds::attach
