// Shares out TCP sockets when the process is near its limit on descriptors.
//
// With plenty of room it does nothing. Otherwise a link that needs a socket waits its turn, and
// idle streams are closed to make room. Dead peers must not take the sockets that living ones need.
// So links that keep failing come last and dial only a few at a time, and the last few sockets are
// kept for peers that call.
#pragma once

#include <array>
#include <cstdint>

#include "rds/core/context.hpp"
#include "transport/tcp/network.hpp"

namespace librds::tcp {

class SocketBudget : Pinned {
 public:
  struct Waiting;
  struct HasStream;
  // Why a link dials, in the order in which the links are served. An answer is to a knock, or to
  // the invitation for a further path.
  enum class Purpose : std::uint8_t { kAnswer, kFirstAttempt, kRetry };

  // A link, as the budget sees it. It stays on the budget's lists until it unlinks itself.
  class Member : public ListHook<Waiting>, public ListHook<HasStream> {
   public:
    virtual void handle_socket_granted() = 0;
    // Returns whether the stream will close. If so, the member calls `count_closing` with 1 now,
    // and with -1 once it has closed.
    virtual bool close_if_idle() = 0;

   protected:
    ~Member() = default;
  };

  SocketBudget(Context& context, Network& network);

  bool has_plenty() { return network_.room() > kPlentyOfRoom; }
  // If this returns false, `handle_socket_granted` is called later.
  bool grant_or_queue(Member& member, Purpose purpose);
  // Returns whether a link that has a socket may dial beside it. If not, a later call may succeed.
  bool grant_spare();
  // Returns whether a caller may be accepted now.
  bool make_room_for_caller();
  bool is_closing_streams() const { return closing_ > 0; }

  void add_stream(Member& member) { streams_.push_back(member); }
  void count_closing(int change) { closing_ += change; }
  void count_dialling(int change) { dialling_ += change; }

 private:
  List<Member, Waiting>& queue(Purpose purpose) { return queues_[static_cast<int>(purpose)]; }
  bool may_grant(Purpose purpose);
  void close_idle_streams();
  void serve_waiting();

  Network& network_;
  std::array<List<Member, Waiting>, 3> queues_;
  List<Member, HasStream> streams_;  // The one that was looked at longest ago comes first.
  std::size_t closing_ = 0;
  std::size_t dialling_ = 0;
  Timer timer_;
};

}  // namespace librds::tcp
