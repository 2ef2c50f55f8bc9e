// One queue pair's data path: frames from a connection into work requests, and completions back.
// After `close` a conduit lives on until its queue pair has drained, without touching the
// connection.
#pragma once

#include <memory>
#include <vector>

#include "rds/core/connection.hpp"
#include "transport/rdma/fabric.hpp"
#include "transport/rdma/framing.hpp"
#include "transport/rdma/send_queue.hpp"

namespace librds::rdma {

class QueueGroup;
class RdmaListener;

// Its hook is for the group's list of conduits that have drained.
class Conduit : Pinned, public ListHook<> {
 public:
  // The owner is sent kFirstData, to which it answers with `start` or `close`, and
  // kQueuePairError, to which it answers with `close`.
  Conduit(QueueGroup& group, std::unique_ptr<QueuePair> queue_pair, std::uint32_t send_depth,
          EventTarget& owner);

  QueuePair& queue_pair() const { return *queue_pair_; }
  QueueGroup& group() const { return group_; }
  std::uint32_t send_depth() const { return queue_.depth(); }

  // The queue pair is about to be told its peer, and from then on can take receive buffers.
  void note_paired() { is_paired_ = true; }
  bool is_paired() const { return is_paired_; }
  void start(Connection& connection, const RdmaListener& listener) {
    connection_ = &connection;
    listener_ = &listener;
  }
  void transmit();
  // The device has let go of every transfer when this returns. The group destroys the conduit
  // later, once it has drained.
  void close();
  bool is_closed() const { return owner_ == nullptr; }

  // QueueGroup calls these.
  void handle_receive(const Completion& completion, Bytes buffer);
  void handle_send(const Completion& completion);
  void fail(std::string_view reason);

 private:
  struct Piece {
    LocalKey key;
    // Null if the piece is empty, or lies in a region that the program has registered.
    std::unique_ptr<MemoryRegion> region;
  };

  bool is_stalled();
  void handle_refusal(int error);
  void wait_for_room();
  bool build();
  bool take_frame();
  void build_fragment(bool fenced);
  bool build_transfer();
  void build_piece();
  void finish_building_transfer();
  Status register_pieces();
  void fail_transfer(const Status& cause);
  void handle_transfer_done(const Transfer& transfer);
  void handle_last_send(const Completion& completion);
  void handle_failed_receive(const Completion& completion);
  bool announce_first_data();
  void hand_in(Bytes send);
  bool hand_in_joined(const wire::Header& header, MessageRef message);
  void refuse(FrameReader::Outcome outcome);
  void fail_soon(std::string_view reason);
  void handle_timer();

  QueueGroup& group_;
  Context& context_;
  std::unique_ptr<QueuePair> queue_pair_;
  EventTarget* owner_;
  Connection* connection_ = nullptr;
  const RdmaListener* listener_ = nullptr;
  bool is_paired_ = false;

  SendQueue queue_;
  FrameWriter writer_;
  Framing outgoing_ = Framing::kPlain;
  std::uint32_t fragments_ = 0;  // How many fragments of the current plain frame have been written
  bool greeting_taken_ = false;
  bool fence_due_ = false;
  bool waits_for_room_ = false;
  Time last_progress_;  // The last completion, or the last time that none was due
  // The transfer whose pieces are being added, ahead of the writer's frame.
  const Transfer* transfer_ = nullptr;
  std::vector<Piece> pieces_;
  std::size_t next_piece_ = 0;
  std::uint64_t next_remote_address_ = 0;

  FrameReader reader_;
  bool heard_ = false;

  Text failure_;  // The failure to report when the timer fires, if any
  // Times `failure_`, the pause after a refused post, the check for a stall, or the limit on
  // draining.
  Timer timer_;
};

}  // namespace librds::rdma
