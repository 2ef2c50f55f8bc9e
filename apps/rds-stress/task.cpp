#include "apps/rds-stress/task.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "apps/common/failure.hpp"
#include "apps/common/info.hpp"

namespace librds::tools::stress {
namespace {

using namespace std::chrono_literals;

// The first requests offer no buffer, because the kernel cannot register one before the connection
// is up.
constexpr std::uint32_t kLastPlainSequence = 10;

template <typename Value>
Value value_of(cmsghdr* control) {
  Value value;
  std::memcpy(&value, CMSG_DATA(control), sizeof value);
  return value;
}

RdsSocket open_socket(const Endpoint& local, const Parameters& run) {
  if (run.rdma.size == 0) return {local, run.tos};
  try {
    return {local, run.tos, RDS_TRANS_IB};
  } catch (const Failure& failure) {
    // The library's advice to use TCP is cut off, since TCP has no one-sided operations.
    std::string words = failure.what();
    words = words.substr(0, words.find(", or set RDS_TRANSPORT=tcp"));
    if (words.find("SO_RDS_TRANSPORT") != std::string::npos) {
      words += "; -D needs an address on an RDMA device, or RDS_TRANSPORT=loop with --both-sides";
    }
    throw Failure(words);
  }
}

}  // namespace

Shared::Shared(const Options& options) : options(options) {
  const Parameters& run = options.parameters;
  payload.resize(std::max(run.request_size, run.ack_size) - run.header_size());
  fill_payload(payload);
}

Task::Task(Shared& shared, Role role, std::size_t number)
    : shared_(shared),
      parameters_(shared.options.parameters),
      sends_requests_(role == Role::kActive || !parameters_.one_way),
      local_((role == Role::kActive ? parameters_.active : parameters_.passive)
                 .with_port(parameters_.port_of(number))),
      remote_host_(role == Role::kActive ? parameters_.passive : parameters_.active),
      socket_(open_socket(local_, parameters_)),
      outgoing_(parameters_.header_size()),
      incoming_(parameters_.header_size() + shared.payload.size()),
      first_peer_(number) {
  size_buffer(SO_SNDBUF);
  size_buffer(SO_RCVBUF);
  if (parameters_.congestion_monitor && !socket_.set_option(SOL_RDS, RDS_CONG_MONITOR, 1)) {
    fail_rds_call("cannot set RDS_CONG_MONITOR");
  }
  // Task::drain waits for outstanding messages, so closing need not.
  socket_.never_linger();
  if (parameters_.rdma.size != 0) transfers_.emplace(parameters_, socket_, shared.key_meter);
  outgoing_.insert(outgoing_.end(), shared.payload.begin(), shared.payload.end());
  pairs_.reserve(parameters_.tasks);
  for (std::size_t peer = 0; peer < parameters_.tasks; ++peer) {
    pairs_.emplace_back(parameters_, local_, remote_host_.with_port(parameters_.port_of(peer)),
                        shared.payload);
  }
}

// Makes room for twice what can be outstanding, and never less than the default.
void Task::size_buffer(int option) const {
  const std::uint64_t outstanding = std::uint64_t{parameters_.tasks} * parameters_.depth *
                                    (parameters_.request_size + parameters_.ack_size);
  const auto wanted = static_cast<int>(std::min<std::uint64_t>(2 * outstanding, INT_MAX / 2));
  int doubled = 0;
  socklen_t size = sizeof doubled;
  if (rds_getsockopt(socket_.fd(), SOL_SOCKET, option, &doubled, &size) != 0 ||
      (doubled / 2 < wanted && !socket_.set_option(SOL_SOCKET, option, wanted))) {
    fail_rds_call("cannot size a socket's buffers");
  }
}

void Task::run() {
  while (shared_.phase == Phase::kRunning) take_turns(sends_requests_);
  if (shared_.options.cancel_sent_to) return cancel_all();
  try {
    drain();
  } catch (const Failure&) {
    // The other side may have gone by now, and its regions with it, which breaks the connection
    // and drops the transfers in flight.
    if (!transfers_) throw;
  }
}

void Task::take_turns(bool may_request) {
  const std::size_t sent = send_all(may_request);
  if (shared_.turns) shared_.turns->arrive_and_wait();
  wait(sent > 0);
  while (receive_one()) {
  }
  if (shared_.turns) shared_.turns->arrive_and_wait();
}

// Oracle's tool stops answering when the run ends, so silence has to end the wait too.
void Task::drain() {
  const Clock::time_point start = last_arrival_ = Clock::now();
  while (shared_.phase == Phase::kDraining && Clock::now() < start + kLongestDrain) {
    take_turns(false);
    const bool settled = unconfirmed_.empty() && !(transfers_ && transfers_->any_busy()) &&
                         std::ranges::all_of(pairs_, [](Pair& pair) {
                           return pair.outstanding() == 0 && pair.due().empty();
                         });
    if (Clock::now() > last_arrival_ + (settled ? 100ms : 1s)) return;
  }
}

void Task::cancel_all() const {
  for (const Pair& pair : pairs_) {
    const Clock::time_point start = Clock::now();
    socket_.cancel_sent_to(pair.remote());
    const Duration took = Clock::now() - start;
    print_note(shared_.options,
               fmt::format("RDS_CANCEL_SENT_TO from {} to {} took {:.2f} us", local_.to_string(),
                           pair.remote().to_string(), in_microseconds(took)));
  }
}

std::size_t Task::send_all(bool may_request) {
  std::size_t sent = 0;
  buffer_full_ = false;
  // Another peer goes first each time, so that a full buffer starves none.
  first_peer_ = (first_peer_ + 1) % pairs_.size();
  for (std::size_t step = 0; step < pairs_.size() && !buffer_full_; ++step) {
    const std::size_t peer = (first_peer_ + step) % pairs_.size();
    sent += post_unfenced_reads(peer);
    while (send_ack(peer)) ++sent;
    while (may_request && send_request(peer)) ++sent;
  }
  return sent;
}

// Without a fence the ack could overtake the read, and the buffer would be reused under it. So the
// read goes in an empty message, and the ack follows the notification.
std::size_t Task::post_unfenced_reads(std::size_t peer) {
  if (parameters_.rdma.use_fence) return 0;
  std::size_t sent = 0;
  for (Pair::Due& due : pairs_[peer].due()) {
    if (!is_unfenced_read(due.offer)) continue;
    const std::size_t slot = slot_of(peer, due.index);
    if (transfers_->is_busy(slot)) break;
    if (!transmit(peer, nullptr, transfers_->perform(slot, due.offer))) break;
    transfers_->perform_sent(slot, due.offer);
    due.offer.operation = RdmaOperation::kNone;
    ++sent;
  }
  return sent;
}

bool Task::send_ack(std::size_t peer) {
  Pair& pair = pairs_[peer];
  if (pair.due().empty()) return false;
  const MessageHeader ack = pair.next_ack();
  const std::size_t slot = slot_of(peer, ack.index);
  if (transfers_ && (transfers_->is_busy(slot) || is_unfenced_read(ack.offer))) return false;

  const bool transfers = ack.offer.operation != RdmaOperation::kNone;
  if (!transmit(peer, &ack, transfers ? transfers_->perform(slot, ack.offer) : Attachment())) {
    return false;
  }
  if (transfers) transfers_->perform_sent(slot, ack.offer);
  pair.ack_sent();
  update_tally([&](Tally& tally) { tally.message_bytes += parameters_.ack_size; });
  return true;
}

bool Task::send_request(std::size_t peer) {
  Pair& pair = pairs_[peer];
  if (pair.outstanding() == parameters_.depth) return false;
  MessageHeader request = pair.next_request();
  const std::size_t slot = slot_of(peer, request.index);
  const bool offers = transfers_ && request.sequence > kLastPlainSequence;
  const Attachment attachment = offers ? transfers_->offer(slot, request) : Attachment();

  const Clock::time_point start = Clock::now();
  if (!transmit(peer, &request, attachment)) return false;
  const Duration took = Clock::now() - start;
  if (offers) transfers_->offer_sent(slot, request.offer);
  pair.request_sent(start);
  update_tally([&](Tally& tally) {
    ++tally.requests_sent;
    tally.message_bytes += parameters_.request_size;
    tally.request_send_time += took;
  });
  return true;
}

// Without a header the message is empty.
bool Task::transmit(std::size_t peer, const MessageHeader* header, Attachment attachment) {
  if (buffer_full_ || is_parked(peer)) return false;
  iovec bytes{outgoing_.data(), 0};
  if (header != nullptr) {
    encode(*header, outgoing_);
    bytes.iov_len =
        header->operation == Operation::kRequest ? parameters_.request_size : parameters_.ack_size;
  }
  const Endpoint& to = pairs_[peer].remote();
  msghdr message{.msg_name = const_cast<sockaddr*>(to.data()),
                 .msg_namelen = to.size(),
                 .msg_iov = &bytes,
                 .msg_iovlen = 1};
  // A transfer gets a notification anyway, so --async adds none.
  const bool is_confirmed = parameters_.confirms_sends && !attachment.has_transfer();
  if (is_confirmed) {
    attachment.add(RDS_CMSG_ASYNC_SEND, rds_asend_args{next_token_, RDS_SEND_NOTIFY_ME});
  }
  attachment.attach_to(message);

  if (rds_sendmsg(socket_.fd(), &message, 0) >= 0) {
    if (is_confirmed) unconfirmed_.insert(next_token_++);
    if (parameters_.trace && header != nullptr) {
      fmt::print(stderr, "sent {}\n", header->to_string());
    }
    return true;
  }
  if (errno == EAGAIN) {
    buffer_full_ = true;
  } else if (errno == ENOBUFS) {
    congested_ports_ |= RDS_CONG_MONITOR_MASK(to.port());
    update_tally([](Tally& tally) { ++tally.congested_sends; });
  } else {
    fail_rds_call(fmt::format("cannot send {} bytes to {}", bytes.iov_len, to.to_string()));
  }
  return false;
}

void Task::wait(bool made_progress) {
  // EAGAIN can also mean that a region cannot be registered yet, and then POLLOUT is always set. So
  // a short sleep replaces the wait for it. The same goes for congestion when the monitor is off.
  const bool room_was_no_help = buffer_full_ && room_reported_ && !made_progress;
  const bool awaits_room = buffer_full_ && !room_was_no_help;
  const bool retries_soon =
      room_was_no_help || (congested_ports_ != 0 && !parameters_.congestion_monitor);
  pollfd watched{socket_.fd(), static_cast<short>(awaits_room ? POLLIN | POLLOUT : POLLIN)};
  const int timeout_ms = shared_.turns ? 0 : retries_soon ? 1 : 100;
  const int ready = rds_poll(&watched, 1, timeout_ms);
  if (ready < 0 && errno != EINTR) fail_rds_call("cannot wait for messages");
  room_reported_ = (watched.revents & POLLOUT) != 0;
  if (ready == 0 || !parameters_.congestion_monitor) congested_ports_ = 0;
}

bool Task::receive_one() {
  sockaddr_storage from;
  iovec bytes{incoming_.data(), incoming_.size()};
  alignas(cmsghdr) std::byte control[16 * CMSG_SPACE(sizeof(rds_rdma_notify))];
  msghdr message{.msg_name = &from,
                 .msg_namelen = sizeof from,
                 .msg_iov = &bytes,
                 .msg_iovlen = 1,
                 .msg_control = control,
                 .msg_controllen = sizeof control};
  const ssize_t size = rds_recvmsg(socket_.fd(), &message, MSG_TRUNC);
  if (size < 0) {
    if (errno != EAGAIN) fail_rds_call("cannot receive on " + local_.to_string());
    return false;
  }
  last_arrival_ = Clock::now();
  const rds_rdma_cookie_t cookie = take_control_messages(message);
  // A size of 0 is a notification, or the empty message that carries an unfenced read.
  if (size > 0) take_message(Endpoint(reinterpret_cast<sockaddr*>(&from)), size, cookie);
  return true;
}

rds_rdma_cookie_t Task::take_control_messages(msghdr& message) {
  rds_rdma_cookie_t cookie = 0;
  for (cmsghdr* control = CMSG_FIRSTHDR(&message); control != nullptr;
       control = CMSG_NXTHDR(&message, control)) {
    if (control->cmsg_level != SOL_RDS) continue;
    if (control->cmsg_type == RDS_CMSG_RDMA_DEST) {
      cookie = value_of<rds_rdma_cookie_t>(control);
    } else if (control->cmsg_type == RDS_CMSG_CONG_UPDATE) {
      congested_ports_ &= ~value_of<std::uint64_t>(control);
    } else if (control->cmsg_type == RDS_CMSG_RDMA_STATUS) {
      take_notification(value_of<rds_rdma_notify>(control));
    }
  }
  return cookie;
}

void Task::take_notification(const rds_rdma_notify& notification) {
  if (unconfirmed_.erase(notification.user_token) == 0) {
    if (transfers_) return count_transfer(transfers_->performed(notification));
    throw Failure(fmt::format("check failed: a notification for message {}, not in flight",
                              notification.user_token));
  }
  if (notification.status != RDS_RDMA_SUCCESS) {
    throw Failure(fmt::format("a message from {} was not confirmed, but had status {}",
                              local_.to_string(), notification.status));
  }
  update_tally([](Tally& tally) { ++tally.confirmed_sends; });
}

void Task::take_message(const Endpoint& from, std::size_t size, rds_rdma_cookie_t cookie) {
  const auto peer = static_cast<std::size_t>(from.port() - parameters_.port_of(0));
  if (peer >= pairs_.size() || !from.same_host(remote_host_)) {
    throw Failure(fmt::format("check failed: {} got a message from {}, which is not in this run",
                              local_.to_string(), from.to_string()));
  }
  Pair& pair = pairs_[peer];
  const std::optional<MessageHeader> header =
      pair.receive(std::span(incoming_).first(std::min(size, incoming_.size())), size);
  if (!header) return;
  if (parameters_.trace) fmt::print(stderr, "received {}\n", header->to_string());
  if (header->operation == Operation::kAck) return take_ack(peer, *header);

  Offer& offer = pair.due().back().offer;
  if (cookie != 0) offer.key = cookie;
  if (offer.key == 0) offer = {};
  update_tally([&](Tally& tally) {
    ++tally.requests_received;
    tally.message_bytes += size;
  });
}

void Task::take_ack(std::size_t peer, const MessageHeader& ack) {
  const Duration round_trip = last_arrival_ - pairs_[peer].take_send_time();
  if (transfers_) count_transfer(transfers_->offer_answered(slot_of(peer, ack.index), ack));
  update_tally([&](Tally& tally) {
    tally.round_trips.add(round_trip);
    tally.message_bytes += parameters_.ack_size;
  });
  const std::chrono::microseconds limit(shared_.options.outlier_microseconds);
  if (limit != 0us && round_trip > limit) {
    print_note(shared_.options, fmt::format("outlier: {:.2f} us until {}",
                                            in_microseconds(round_trip), ack.to_string()));
  }
}

void Task::count_transfer(Transfers::Direction direction) {
  update_tally([&](Tally& tally) {
    if (direction == Transfers::Direction::kIn) tally.rdma_bytes_in += parameters_.rdma.size;
    if (direction == Transfers::Direction::kOut) tally.rdma_bytes_out += parameters_.rdma.size;
  });
}

Tally Task::take_tally() {
  const std::lock_guard lock(tally_mutex_);
  return std::exchange(tally_, {});
}

std::string Task::connection_trouble() const {
  return tools::connection_trouble(socket_, local_, remote_host_);
}

}  // namespace librds::tools::stress
