// librdmacm's event channel, which is also the file that every command of an id is written to.
//
// The kernel refuses a write unless the thread has the very credentials that the file was opened
// with. After setuid no thread has, and no two threads share theirs. So a thread that is refused
// opens a channel of its own, and moves every id there.
#pragma once

#include <rdma/rdma_cma.h>

#include "rds/core/context.hpp"
#include "transport/rdma/system_verbs.hpp"

namespace librds::rdma {

class SystemId;

class CmChannel : Pinned {
 public:
  CmChannel(Context& context, Reactor& reactor);

  // Does nothing if it is open.
  Status open() { return channel_ ? Status() : replace(); }
  rdma_event_channel* native() const { return channel_.get(); }
  void add(SystemId& id);

  // Runs a call of librdmacm that returns 0 or sets errno.
  int call(auto command) {
    const int result = command();
    return result != 0 && errno == EACCES && take_over() ? command() : result;
  }

  // These work like Fabric's functions of the same names.
  bool has_events() const { return is_readable_ || has_deaf_listeners_; }
  bool next_event(Event& event);

 private:
  Status replace();
  bool take_over();
  bool next_deaf_listener(Event& event);
  void translate(rdma_cm_event& from, Event& to);

  Context& context_;
  Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
  CloseOnFork mark_;
  Watch watch_;
  Timer refusal_timer_;  // Runs while the kernel refuses the channel, which is then not watched.
  List<SystemId> ids_;
  bool is_readable_ = false;
  bool has_deaf_listeners_ = false;
};

}  // namespace librds::rdma
