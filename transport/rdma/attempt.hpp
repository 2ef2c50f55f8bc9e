// One attempt at an RDMA connection: the life of a connection manager (CM) id, from the first step
// of connecting or accepting until its disconnect is answered. Its behaviour is the table in
// cm_handler.cpp.
#pragma once

#include <memory>

#include "rds/base/list.hpp"
#include "rds/core/timer.hpp"
#include "rds/core/transport.hpp"
#include "transport/rdma/fabric.hpp"

namespace librds {
class Context;
}

namespace librds::rdma {

class Conduit;
class RdmaLink;
class RdmaListener;

struct Disconnecting;  // Tags the list of attempts in that state.

// The listener owns an attempt, so that it can outlive its link. A closed one has itself removed.
class Attempt final : Pinned,
                      public EventTarget,
                      public ListHook<>,
                      public ListHook<Disconnecting> {
 public:
  enum class State : std::uint8_t {
    kResolvingAddress,
    kResolvingRoute,
    kResolvingAgain,  // Resolving the address on a second id, for another service level
    kCopyingRoute,
    kRequesting,
    kAccepting,
    kEstablished,
    kDisconnecting,  // It has left its link, and waits for the answer to our disconnect request.
    kOverdue,        // It has left its link, and waits to see whether our request is answered late.
    kClosed,
  };

  Attempt(RdmaListener& listener, RdmaLink& link);

  State state() const { return state_; }
  Conduit* conduit() const { return conduit_; }
  const CmId* id() const { return id_.get(); }
  const LinkInfo& info() const { return info_; }

  void connect(std::uint16_t version);
  void accept(std::unique_ptr<CmId> request, std::uint16_t version);
  void catch_up() override;
  void handle_event(Event& event) override;

  // Leaves the link, and tells it why.
  void drop(std::string_view reason);
  // Leaves the link without telling it.
  void abandon();
  // Releases the id of an attempt that has left its link.
  void close();

 private:
  void enter(State state);
  void start_id(State state);
  void begin_try();
  void take_step();
  void retry_step(const Event& event);
  void handle_address(State next);
  void handle_route();
  Status create_conduit();
  void send_request();
  void handle_response(const Event& event);
  void come_up();
  void handle_reject(const Event& event);
  void handle_disconnect(const Event& event);
  void handle_silence();
  void handle_late_answer();
  void leave_link();
  void handle_timer();
  bool check(const Status& status);

  RdmaListener& listener_;
  Context& context_;
  RdmaLink* link_;
  const Address peer_;
  const std::uint8_t tos_;
  const std::uint8_t path_;
  State state_ = State::kResolvingAddress;
  std::unique_ptr<CmId> id_;
  std::unique_ptr<CmId> first_id_;  // Holds the route while the second id is resolved.
  Conduit* conduit_ = nullptr;
  std::uint32_t retries_ = 0;
  Time try_ends_;
  Time slice_ends_;             // When the current slice of a try ends; see kResolveSlice.
  bool waited_longer_ = false;  // The wait for a slow peer's answer has been extended.
  LinkInfo info_;
  Timer timer_;
};

}  // namespace librds::rdma
