// One established TCP stream, carrying a connection's frames in both directions.
//
// A kernel peer forgets a message as soon as TCP has acknowledged it, which is before this process
// has read it. So however a stream ends, it is read to its end before it is closed.
#pragma once

#include <boost/container/static_vector.hpp>
#include <functional>
#include <memory>
#include <string_view>

#include "rds/core/connection.hpp"
#include "transport/tcp/batcher.hpp"
#include "transport/tcp/frame_parser.hpp"

namespace librds::tcp {

class Stream final : Pinned, Reader, Writer, FrameSink, ReadyObserver {
 public:
  // Destroys the stream. Called only from its own events and timers, never from a member below.
  using EndHandler = std::function<void(std::string_view reason)>;

  // `already_read` is the start of the stream, if that has been taken from the socket.
  Stream(Batcher& batcher, Connection& connection, Descriptor socket, Bytes already_read,
         EndHandler on_end);

  void transmit();
  void pause_receiving(bool paused);

  // Sends nothing more, and reads until the peer closes too, but cuts the stream if that takes
  // long. Of all the reasons for an end, the first is reported.
  void drain(std::string_view reason);
  // Reads only what TCP has acknowledged so far.
  void cut(std::string_view reason);

  Time opened() const { return opened_; }
  bool is_open() const { return state_ == State::kOpen; }
  std::uint64_t sequence_reached_peer();
  LinkInfo info() const;

 private:
  enum class State : std::uint8_t { kOpen, kDraining, kCut };

  // Every message up to `sequence` lies within the first `offset` bytes sent.
  struct Mark {
    std::uint64_t offset;
    std::uint64_t sequence;
  };

  void handle_ready(Ready ready) override;
  void update_watch();
  void handle_retry_timer();

  bool wants_input() const { return !is_paused_ && !has_backlog_; }
  Plan plan_read() override;
  void finish_read(const Operation& operation, Bytes shared) override;
  [[nodiscard]] bool parse(Bytes& input);
  [[nodiscard]] bool keep_as_backlog(Bytes input);
  Reply take_frame(const wire::Header& header, Bytes payload) override;
  Reply take_frame(const wire::Header& header, const MessageRef& payload) override;
  template <typename Payload>
  Reply hand_in(const wire::Header& header, const Payload& payload);
  void handle_stall_timer();

  bool fill_burst();
  Operation plan_write() override;
  void finish_write(const Operation& operation) override;
  std::uint64_t bytes_acknowledged() const;

  Text describe_end(int error) const;
  void count_as_bad();
  void abort(std::string_view reason);
  void end(std::string_view reason);

  Batcher& batcher_;
  Network& network_;
  Connection& connection_;
  Context& context_;
  Descriptor socket_;
  EndHandler on_end_;
  State state_ = State::kOpen;
  BoundedText<255> end_reason_;
  Time opened_;
  Ready watched_;

  FrameParser parser_;
  // What was read when the connection paused or memory ran out. The parser may hold some too, so
  // there can be a backlog without bytes here.
  std::unique_ptr<std::byte[]> backlog_storage_;
  Bytes backlog_;
  bool has_backlog_ = false;
  bool is_paused_ = false;
  bool is_counted_as_bad_ = false;
  Time last_input_;

  std::unique_ptr<Burst> burst_;
  bool waits_for_room_ = false;
  std::uint64_t bytes_written_ = 0;
  boost::container::static_vector<Mark, 8> marks_;
  std::uint64_t sequence_reached_peer_ = 0;

  Timer retry_timer_;
  Timer stall_timer_;
  Timer drain_timer_;
};

}  // namespace librds::tcp
