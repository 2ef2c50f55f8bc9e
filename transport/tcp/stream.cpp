#include "transport/tcp/stream.hpp"

#include <algorithm>

#include "rds/core/node.hpp"
#include "transport/tcp/patience.hpp"
#include "transport/tcp/tls_handshake.hpp"

namespace librds::tcp {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDrainLimit = 1s;
constexpr Duration kShortageDelay = 10ms;
constexpr Duration kProgressInterval = 500ms;
constexpr Duration kBlackHoleAfter = 1s;
// The kernel's RDS gives up after this long too. TCP alone would go on trying for 15 minutes.
constexpr Duration kSilenceLimit = 30s;
// After this many bursts, other streams get their turn.
constexpr int kBurstsPerTransmit = 8;
// After a large payload another is likely. Reading little more than its header lets the rest go
// straight into its message.
constexpr std::uint32_t kLargePayload = 64 << 10;
constexpr std::size_t kReadAheadOfLargePayload = 4096;

}  // namespace

Stream::Stream(Batcher& batcher, Security* security, Connection& connection, Owner& owner,
               Established&& stream, Backlog&& already_read)
    : batcher_(batcher),
      network_(batcher.network()),
      connection_(connection),
      context_(connection.context()),
      owner_(owner),
      socket_(std::move(stream.socket)),
      opened_(context_.now()),
      parser_(context_.pool(), connection.key().path),
      backlog_(std::move(already_read)),
      has_backlog_(!backlog_.bytes().empty()),
      security_(security),
      retry_timer_(context_.timers(), [this] { handle_retry_timer(); }),
      stall_timer_(context_.timers(), [this] { handle_stall_timer(); }),
      state_timer_(context_.timers(), [this] { handle_state_timer(); }) {
  Reader::may_go_away = true;
  Reader::path = Writer::path = connection.key().path;
  if (stream.session) {
    records_.emplace(*security, std::move(stream.session));
    security->watch_over(*this);
  }
  if (has_backlog_) retry_timer_.start({});
  update_watch();
}

Stream::~Stream() {
  Reader::recall();
  Writer::recall();
}

// ---- Events ----

void Stream::handle_ready(Ready ready) {
  if (ready.read && wants_input()) batcher_.add_reader(*this);
  if (ready.write && waits_for_room_) {
    ++context_.counters().tcp_write_space_calls;
    // The watch stays as it is until the write has shown whether there is room for everything.
    waits_for_room_ = false;
    connection_.request_transmit();
  }
}

void Stream::update_watch() {
  const Ready wanted{wants_input(), waits_for_room_};
  if (wanted == watched_) return;
  watched_ = wanted;
  const Status status = network_.watch(socket_.get(), wanted, *this);
  if (status.ok()) return;
  // The timer polls until a watch can be had.
  watched_ = {};
  network_.unwatch(socket_.get());
  retry_timer_.start(kShortageDelay);
  context_.log().warning(connection_, ": ", status.text());
}

RDS_COLD void Stream::wait_for_memory() {
  connection_.report_shortage();
  retry_timer_.start(kShortageDelay);
}

// Takes up whatever a pause or a shortage has put off.
void Stream::handle_retry_timer() {
  // A librds peer sends again all that it has no ack for, so its bytes need not wait for room.
  if (is_paused_ && !is_open() && connection_.has_feature(wire::Feature::kTcpAcks)) {
    return abort({});
  }
  if (has_backlog_ && !is_paused_) {
    Bytes input = backlog_.bytes();
    if (!parse(input)) return;
    backlog_.keep_last(input.size());
  }
  if (!backlog_.return_loan()) retry_timer_.start(kShortageDelay);
  if (is_open()) {
    waits_for_room_ = false;
    connection_.request_transmit();
  }
  if (wants_input()) batcher_.add_reader(*this);
  update_watch();
}

// ---- Receiving ----

void Stream::pause_receiving(bool paused) {
  if (paused == is_paused_) return;
  is_paused_ = paused;
  if (paused) Reader::unlink();
  if (!paused || !is_open()) retry_timer_.start({});
  last_input_ = context_.now();
  update_watch();
}

Reader::Plan Stream::plan_read() {
  if (records_) return {Operation::Kind::kReceive, socket_.get(), {}, Security::kMaxCiphertextRead};
  Plan plan{Operation::Kind::kReceive, socket_.get(), parser_.payload_room()};
  if (parser_.last_payload_length() >= kLargePayload || plan.own_room.size() >= kLargePayload) {
    plan.max_shared = kReadAheadOfLargePayload;
  }
  return plan;
}

RDS_HOT void Stream::finish_read(const Operation& operation, Shared shared) {
  if (operation.result == -EAGAIN) return;
  ++context_.counters().tcp_data_ready_calls;
  if (operation.result <= 0) {
    // Whoever ends a stream in good order inside its first frame does not speak RDS.
    if (operation.result == 0 && parser_.is_inside_frame() && !parser_.has_seen_frame() &&
        !was_refused_as_plain()) {
      count_as_bad();
    }
    return end(is_open() ? describe_end(static_cast<int>(-operation.result)) : Text());
  }
  if (records_) [[unlikely]]
    return take_records(shared.bytes);
  parser_.advance(operation.result - shared.bytes.size());
  if (!parse(shared.bytes) || !has_backlog_) return;
  backlog_.keep(shared.bytes, shared.buffer);
  if (!backlog_.return_loan()) retry_timer_.start(kShortageDelay);
  update_watch();
}

// RDS_HOT keeps this out of line, so that the code for a plain stream stays short.
RDS_HOT void Stream::take_records(Bytes ciphertext) {
  std::optional<RecordLayer::Plaintext> plaintext =
      records_->decrypt(ciphertext, parser_.payload_room());
  if (!plaintext) return handle_bad_record();
  parser_.advance(plaintext->in_own_room);
  if (!parse(plaintext->rest) || !has_backlog_) return;
  backlog_.keep(plaintext->rest, records_->buffer());
  // Other streams need the buffer.
  if (!backlog_.return_loan()) return abort("there is no memory for what the peer has sent");
  update_watch();
}

bool Stream::awaits_rest() const {
  return parser_.is_inside_frame() || (records_ && records_->is_inside_record());
}

// Returns false if the input has ended the stream.
bool Stream::parse(Bytes& input) {
  last_input_ = context_.now();
  const FrameParser::Stop stop =
      is_paused_ ? FrameParser::Stop::kPaused : parser_.parse(input, *this);
  if (stop == FrameParser::Stop::kNotRds) {
    count_as_bad();
    abort(concat("what the peer sent is not RDS; another protocol may be using TCP port ",
                 context_.settings().tcp_port));
    return false;
  }
  has_backlog_ = stop != FrameParser::Stop::kNeedsInput;
  if (stop == FrameParser::Stop::kNoMemory) wait_for_memory();
  if (!parser_.has_seen_frame()) extend_greeting();
  if (awaits_rest() && !stall_timer_.running()) {
    stall_timer_.start(context_.settings().handshake_timeout);
  }
  return true;
}

template <typename Payload>
FrameSink::Reply Stream::hand_in(const wire::Header& header, const Payload& payload) {
  if (!parser_.has_seen_frame() && !header.may_open_stream() && !header.is_control()) {
    return Reply::kNotRds;
  }
  if (!connection_.handle_frame(header, payload)) return Reply::kNoMemory;
  return is_paused_ ? Reply::kTakenButPause : Reply::kTaken;
}

RDS_HOT FrameSink::Reply Stream::take_frame(const wire::Header& header, Bytes payload) {
  return hand_in(header, payload);
}

FrameSink::Reply Stream::take_frame(const wire::Header& header, const MessageRef& payload) {
  return hand_in(header, payload);
}

RDS_COLD void Stream::extend_greeting() {
  const Settings& settings = context_.settings();
  is_slow_to_open_ = context_.now() - opened_ >= kProgressInterval;
  connection_.extend_greeting(std::min(context_.now() + longest_pause(settings, is_slow_to_open_),
                                       opened_ + longest_handshake(settings)));
}

void Stream::handle_stall_timer() {
  if (!awaits_rest() || !is_open()) return;
  const Duration limit =
      longest_pause(context_.settings(), is_slow_to_open_ && !parser_.has_seen_frame());
  const Duration silence = wants_input() ? context_.now() - last_input_ : Duration{};
  if (silence < limit) return stall_timer_.start(limit - silence);
  // The peer has answered the request for an ack below, and its record is still not whole. So the
  // record's length is false.
  if (records_ && records_->note_stall() && parser_.has_seen_frame()) {
    count_as_bad();
    return cut("a TLS record was cut short on its way");
  }
  // A librds peer is asked for an ack and not cut off: if it is only stopped it will go on, and if
  // its machine has gone the request fails.
  if (connection_.has_feature(wire::Feature::kHeartbeats)) return connection_.request_ack();
  count_as_bad();
  cut(concat("the peer stopped in the middle of a frame for ", limit / 1ms, " ms"));
}

// ---- Sending ----

RDS_HOT void Stream::transmit() {
  if (Writer::is_away()) [[unlikely]] {
    transmits_after_write_ = true;
    return connection_.handle_busy_link();
  }
  for (int round = 0; round < kBurstsPerTransmit; ++round) {
    if (!is_open() || waits_for_room_) return;
    if (!burst_) burst_ = batcher_.borrow_burst(Writer::path);
    if (!burst_) return wait_for_memory();

    const bool took_all = records_ ? fill_burst_with_records() : fill_burst(*burst_);
    if (!is_open()) return;
    if (burst_->unsent_size() == 0) {
      batcher_.return_burst(std::move(burst_));
      return update_watch();
    }
    Writer::may_go_away = !burst_->has_borrowed_payload();
    const bool waits_for_errand =
        !took_all && batcher_.leaves_to_errand(static_cast<Writer&>(*this));
    transmits_after_write_ = waits_for_errand;
    batcher_.add_writer(*this);
    if (took_all || waits_for_errand) return;
    batcher_.write();
  }
  waits_for_room_ = is_open();
  update_watch();
}

// Returns true if the connection has no more frames.
bool Stream::fill_burst(Burst& burst) {
  std::uint64_t sequence = 0;
  Frame frame;
  burst.set_limit(allowance_.bytes());
  while (burst.has_room() && connection_.poll_frame(frame)) {
    burst.append(frame.header, frame.message);
    frame.message.reset();
    sequence = std::max(sequence, frame.header.sequence);
  }
  // The marks count bytes on the wire. Only a kernel peer needs them, and it never uses TLS.
  if (sequence != 0 && !records_) {
    if (marks_.size() == marks_.capacity()) marks_.pop_back();
    marks_.push_back({bytes_written_ + burst.unsent_size(), sequence});
  }
  return burst.has_room();
}

// Returns true if nothing is left to encrypt, or nothing more can be done for now.
RDS_HOT bool Stream::fill_burst_with_records() {
  if (!unencrypted_) unencrypted_ = batcher_.borrow_burst(Writer::path);
  if (!unencrypted_) {
    wait_for_memory();
    return true;
  }
  while (true) {
    const bool took_all = fill_burst(*unencrypted_);
    if (!records_->encrypt(*unencrypted_, *burst_)) {
      cut(concat("cannot encrypt: ", session().failure()));
      return true;
    }
    if (unencrypted_->unsent_size() > 0) return false;
    if (took_all) break;
    unencrypted_->clear();
    if (burst_->unsent_size() >= allowance_.bytes()) return false;
  }
  batcher_.return_burst(std::move(unencrypted_));
  return true;
}

Operation Stream::plan_write() {
  return {Operation::Kind::kSend, socket_.get(), burst_->unsent_pieces()};
}

RDS_HOT void Stream::finish_write(const Operation& operation) {
  if (operation.result < 0 && operation.result != -EAGAIN) {
    return drain(describe_end(static_cast<int>(-operation.result)));
  }
  const auto count = static_cast<std::size_t>(std::max<std::int64_t>(operation.result, 0));
  bytes_written_ += count;
  burst_->mark_sent(count);
  if (allowance_.is_due(bytes_written_)) review_allowance();
  if (!state_timer_.running()) state_timer_.start(kProgressInterval);
  if (std::exchange(transmits_after_write_, false)) connection_.request_transmit();
  if (burst_->unsent_size() == 0) {
    batcher_.return_burst(std::move(burst_));
  } else {
    ++context_.counters().tcp_sndbuf_full;
    waits_for_room_ = true;
  }
  update_watch();
}

RDS_COLD void Stream::review_allowance() {
  const std::uint64_t rate = network_.sending_rate(socket_.get());
  if (!allowance_.review(bytes_written_, rate, connection_.is_shared())) return;
  network_.limit_unsent(socket_.get(), allowance_.bytes());
}

void Stream::handle_state_timer() { is_open() ? check_progress() : cut({}); }

void Stream::check_progress() {
  if (!is_open()) return;
  const Progress progress = network_.progress(socket_.get());
  if (progress.unanswered_for >= kSilenceLimit) {
    return cut("the TCP stream broke (the peer's machine has not answered for 30 s)");
  }
  if (progress.has_bytes_out) state_timer_.start(kProgressInterval);
  // When only our packets are lost, the peer's still come. So it takes progress to end a black
  // hole.
  const bool is_black_holed = is_black_holed_ ? progress.unanswered_for > Duration::zero()
                                              : progress.unanswered_for >= kBlackHoleAfter;
  if (progress.has_bytes_out && !is_black_holed && !parser_.has_seen_frame()) extend_greeting();
  if (std::exchange(is_black_holed_, is_black_holed) != is_black_holed) {
    owner_.handle_black_hole(is_black_holed);
  }
}

std::uint64_t Stream::bytes_acknowledged() const {
  const Result<std::uint64_t> outstanding = network_.unacknowledged_bytes(socket_.get());
  return outstanding.ok() ? bytes_written_ - std::min(*outstanding, bytes_written_) : 0;
}

std::uint64_t Stream::sequence_reached_peer() {
  const std::uint64_t acknowledged = marks_.empty() ? 0 : bytes_acknowledged();
  while (!marks_.empty() && marks_.front().offset <= acknowledged) {
    sequence_reached_peer_ = marks_.front().sequence;
    marks_.erase(marks_.begin());
  }
  return sequence_reached_peer_;
}

LinkInfo Stream::info() const {
  const PortPair ports = network_.ports(socket_.get());
  return {.local_port = ports.local,
          .remote_port = ports.remote,
          .header_bytes_due = parser_.header_bytes_due(),
          .payload_bytes_due = parser_.payload_bytes_due(),
          .bytes_written = static_cast<std::uint32_t>(bytes_written_),
          .bytes_acknowledged = static_cast<std::uint32_t>(bytes_acknowledged()),
          .cipher = std::string(records_ ? session().cipher() : ""),
          .peer_identity = std::string(records_ ? session().peer_identity() : "")};
}

// ---- Ending ----

RDS_COLD void Stream::drain(std::string_view reason) {
  if (!is_open()) return;
  state_ = State::kDraining;
  has_end_reason_ = !reason.empty();
  if (has_end_reason_) connection_.set_last_error(reason);
  Writer::recall();
  batcher_.return_burst(std::move(burst_));
  batcher_.return_burst(std::move(unencrypted_));
  waits_for_room_ = false;
  network_.shutdown(socket_.get(), Shutdown::kSending);
  state_timer_.start(std::min<Duration>(kDrainLimit, context_.settings().handshake_timeout));
  if (is_paused_) retry_timer_.start({});
  update_watch();
}

RDS_COLD void Stream::cut(std::string_view reason) {
  if (state_ == State::kCut) return;
  drain(reason);
  state_ = State::kCut;
  state_timer_.stop();
  network_.shutdown(socket_.get(), Shutdown::kBoth);
  // A kernel takes no new stream until it has seen the old one die.
  network_.reset_on_close(socket_.get());
}

void Stream::renew() {
  connection_.drop("the link was renewed, because a TLS key or certificate changed or expired");
}

// In TLS 1.3 a caller hears only now that its certificate is refused.
RDS_COLD void Stream::handle_bad_record() {
  const Text reason = session().failure();
  if (parser_.has_seen_frame()) {
    count_as_bad();
    context_.log().warning(connection_, ": ", reason);
  } else {
    security_->report_failure({connection_.node().address(), connection_.peer(), true}, reason);
  }
  has_end_reason_ = false;
  abort(reason);
}

bool Stream::was_refused_as_plain() const {
  return !records_ && !parser_.has_seen_frame() && is_demand_for_tls(parser_.header_so_far());
}

Text Stream::describe_end(int error) const {
  if (was_refused_as_plain()) return kPeerDemandsTls;
  Text what = error == 0 ? concat("the peer closed the TCP stream")
                         : concat("the TCP stream broke (", errno_text(error), ")");
  if (parser_.has_seen_frame()) return what;
  return concat(what,
                " before the peer's first frame: it may refuse this address (RDS_ALLOW or a "
                "limit), still hold an earlier stream, or see another address because of NAT");
}

void Stream::count_as_bad() {
  if (!std::exchange(is_counted_as_bad_, true)) ++context_.counters().tcp_bad_stream;
}

RDS_COLD void Stream::abort(std::string_view reason) {
  network_.reset_on_close(socket_.get());
  end(reason);
}

RDS_COLD void Stream::end(std::string_view reason) {
  Writer::recall();
  batcher_.return_burst(std::move(burst_));
  batcher_.return_burst(std::move(unencrypted_));
  owner_.handle_stream_end(has_end_reason_ ? std::string_view() : reason);
}

}  // namespace librds::tcp
