// One established TCP stream, carrying a connection's frames in both directions.
//
// A kernel peer forgets a message as soon as TCP has acknowledged it, which is before this process
// has read it. So however a stream ends, it is read to its end before it is closed.
//
// On a secure stream a record layer lies between the frames and the socket. The peer is then
// librds, which sends again all that has no ack, so any trouble with a record simply ends the
// stream.
#pragma once

#include <boost/container/static_vector.hpp>
#include <memory>
#include <string_view>

#include "rds/core/connection.hpp"
#include "transport/tcp/allowance.hpp"
#include "transport/tcp/backlog.hpp"
#include "transport/tcp/batcher.hpp"
#include "transport/tcp/established.hpp"
#include "transport/tcp/frame_parser.hpp"
#include "transport/tcp/record_layer.hpp"

namespace librds::tcp {

class Stream final : Pinned, Reader, Writer, FrameSink, ReadyObserver, Security::SecureLink {
 public:
  // The owner is called only from the stream's own events and timers, never from a function below.
  class Owner {
   public:
    // Destroys the stream.
    virtual void handle_stream_end(std::string_view reason) = 0;
    virtual void handle_black_hole(bool is_black_holed) = 0;

   protected:
    ~Owner() = default;
  };

  // `already_read` is the start of the stream, if that has been taken from the socket.
  Stream(Batcher& batcher, Security* security, Connection& connection, Owner& owner,
         Established&& stream, Backlog&& already_read);
  ~Stream();

  void transmit();
  void expect_input() { handle_ready({.read = true}); }
  void pause_receiving(bool paused);

  // Sends nothing more, and reads until the peer closes too, but cuts the stream if that takes
  // long. Of all the reasons for an end, the first is reported.
  void drain(std::string_view reason);
  // Ends the stream without waiting for the peer. It reads only what TCP has acknowledged so far.
  void cut(std::string_view reason);

  // Asks TCP at once whether the stream is black-holed, and tells the owner of a change.
  void check_progress();
  bool is_black_holed() const { return is_black_holed_; }

  Time opened() const { return opened_; }
  bool is_open() const { return state_ == State::kOpen; }
  bool is_secure() const { return records_.has_value(); }
  // Whether the peer has answered our plain greeting with a demand for TLS.
  bool was_refused_as_plain() const;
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
  void finish_read(const Operation& operation, Shared shared) override;
  void take_records(Bytes ciphertext);
  bool awaits_rest() const;
  [[nodiscard]] bool parse(Bytes& input);
  Reply take_frame(const wire::Header& header, Bytes payload) override;
  Reply take_frame(const wire::Header& header, const MessageRef& payload) override;
  template <typename Payload>
  Reply hand_in(const wire::Header& header, const Payload& payload);
  void handle_stall_timer();
  void extend_greeting();
  void wait_for_memory();

  void handle_state_timer();

  bool fill_burst(Burst& burst);
  bool fill_burst_with_records();
  Operation plan_write() override;
  void finish_write(const Operation& operation) override;
  void review_allowance();
  std::uint64_t bytes_acknowledged() const;

  const tls::Session& session() const override { return records_->session(); }
  void renew() override;
  void handle_bad_record();

  Text describe_end(int error) const;
  void count_as_bad();
  void abort(std::string_view reason);
  void end(std::string_view reason);

  Batcher& batcher_;
  Network& network_;
  Connection& connection_;
  Context& context_;
  Owner& owner_;
  OwnedSocket socket_;
  State state_ = State::kOpen;
  bool has_end_reason_ = false;
  Time opened_;
  bool is_slow_to_open_ = false;  // The first frames have been seen to take their time.
  Ready watched_;

  FrameParser parser_;
  // What was read when the connection paused or memory ran out. The parser may hold some too, so
  // there can be a backlog without bytes here.
  Backlog backlog_;
  bool has_backlog_ = false;
  bool is_paused_ = false;
  bool is_counted_as_bad_ = false;
  Time last_input_;

  std::unique_ptr<Burst> burst_;
  Allowance allowance_;
  bool waits_for_room_ = false;
  bool transmits_after_write_ = false;
  bool is_black_holed_ = false;
  std::uint64_t bytes_written_ = 0;
  boost::container::static_vector<Mark, 8> marks_;
  std::uint64_t sequence_reached_peer_ = 0;

  Security* security_;
  std::optional<RecordLayer> records_;
  std::unique_ptr<Burst> unencrypted_;  // Frames whose records did not fit into `burst_`

  Timer retry_timer_;
  Timer stall_timer_;
  Timer state_timer_;  // While open, the next look at TCP's progress; then the limit on draining.
};

}  // namespace librds::tcp
