// recvmsg and its relatives, and the control messages that come with a datagram.
#include <sys/time.h>

#include <array>
#include <thread>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

// A sender, and a receiver whose queue is filled on demand.
struct Mailbox {
  void deliver(std::string_view data) const {
    must(sender.send(net.far, data), "send");
    sender.flush(net.far);
  }
  std::string take(Room room = {}) const { return receiver.await(room).describe(); }

  Socket sender{net.near, 4001};
  Socket receiver{net.far, 4000};
};

const Group kReceive("receive", [] {
  const Mailbox box;
  const int fd = box.receiver.fd;
  see("nothing_queued", box.receiver.receive().describe());
  see("unbound", Socket().receive().describe());
  see("oob_when_empty", box.receiver.receive({.flags = MSG_OOB}).result);
  see("errqueue_does_not_block", box.receiver.receive({.flags = MSG_ERRQUEUE}).describe());

  box.deliver("first");
  box.deliver("second");
  see("oob", box.receiver.receive({.flags = MSG_OOB}).result);
  see("errqueue", box.receiver.receive({.flags = MSG_ERRQUEUE}).describe());
  see("peek", box.take({.flags = MSG_PEEK}));
  see("peek_short", box.take({.data = 2, .flags = MSG_PEEK}));
  see("peek_for_length", box.take({.data = 0, .flags = MSG_PEEK | MSG_TRUNC}));
  see("peek_source", box.receiver.await({.flags = MSG_PEEK}).from.describe());
  see("one_message_a_call", box.take());
  see("exact_buffer", box.take({.data = 6}));

  box.deliver("truncated");
  see("short_buffer", box.take({.data = 5}));
  see("rest_is_lost", box.receiver.receive().describe());
  box.deliver("truncated");
  see("short_buffer_with_trunc", box.take({.data = 5, .flags = MSG_TRUNC}));
  box.deliver("whole");
  see("roomy_buffer_with_trunc", box.take({.flags = MSG_TRUNC}));
  box.deliver("gone");
  see("empty_buffer", box.take({.data = 0}));
  see("empty_buffer_takes_it", box.receiver.receive().describe());
  box.deliver("");
  see("empty_peek", box.take({.flags = MSG_PEEK}));
  see("empty_source", box.receiver.await().from.describe());
  box.deliver("little");
  see("waitall_is_ignored", box.receiver.receive({.flags = MSG_WAITALL}).describe());
  box.deliver("any");
  see("other_flags_are_ignored", box.take({.flags = MSG_NOSIGNAL | MSG_MORE}));
  box.deliver("any");
  see("cloexec_flag", box.take({.flags = MSG_CMSG_CLOEXEC}));

  std::array<char, 8> data{};
  box.deliver("kept");
  see("null_data", outcome(rds_recv(fd, nullptr, 4, MSG_DONTWAIT)));
  see("null_header", outcome(rds_recvmsg(fd, nullptr, MSG_DONTWAIT)));
  see("fault_keeps_the_message", box.receiver.receive().describe());
  box.deliver("recv");
  see("recv", outcome(rds_recv(fd, data.data(), data.size(), 0)));
  box.deliver("from");
  Address cut = Address().with_length(4);
  see("recvfrom_short_name", outcome(rds_recvfrom(fd, data.data(), 8, 0, &cut.any, &cut.length)));
  see("recvfrom_short_name_holds", cut.describe());
  box.deliver("from");
  see("recvfrom_no_name", outcome(rds_recvfrom(fd, data.data(), 8, 0, nullptr, nullptr)));

  box.deliver("scatter");
  std::string head = "...";
  std::string tail = "......";
  std::array<char, 64> control{};
  iovec pieces[] = {{head.data(), 3}, {nullptr, 0}, {tail.data(), 6}};
  msghdr message{nullptr, 7, pieces, 3, control.data(), control.size(), -1};
  see("scatter", outcome(rds_recvmsg(fd, &message, 0)));
  see("scatter_holds", head + "|" + tail);
  see("name_length_without_a_name", message.msg_namelen);
  see("control_length_without_control", message.msg_controllen);
  see("flags_are_overwritten", message.msg_flags);
  std::vector<iovec> too_many(1025, {data.data(), 1});
  message = {.msg_iov = too_many.data(), .msg_iovlen = too_many.size()};
  see("pieces_1025", outcome(rds_recvmsg(fd, &message, MSG_DONTWAIT)));
});

const Group kReceiveWait("receive_wait", [] {
  const Mailbox box;
  {
    const std::jthread later([&] {
      pause_briefly();
      box.sender.send(net.far, "awaited");
    });
    see("blocks_until_a_message", box.receiver.receive({}).describe());
  }
  must(box.receiver.set(SOL_SOCKET, SO_RCVTIMEO, timeval{0, 60'000}), "SO_RCVTIMEO");
  const auto start = std::chrono::steady_clock::now();
  see("timeout", box.receiver.receive({}).describe());
  see_whether("timeout_is_waited_for",
              std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(40));
  see("dontwait_overrides_timeout", box.receiver.receive().describe());
  const Socket unbound;
  must(unbound.set(SOL_SOCKET, SO_RCVTIMEO, timeval{0, 10'000}), "SO_RCVTIMEO");
  see("timeout_unbound", unbound.receive({}).describe());
});

const Group kReceiveMany("recvmmsg", [] {
  const Mailbox box;
  std::array<std::array<char, 4>, 3> buffers{};
  std::array<iovec, 3> pieces{};
  std::array<mmsghdr, 3> messages{};
  const auto take = [&](unsigned count, int flags, timespec* timeout = nullptr) {
    for (std::size_t index = 0; index < 3; ++index) {
      pieces[index] = {buffers[index].data(), 4};
      messages[index] = {{.msg_iov = &pieces[index], .msg_iovlen = 1}, 0};
    }
    const long taken =
        outcome(rds_recvmmsg(box.receiver.fd, messages.data(), count, flags, timeout));
    std::string text = text_of(taken);
    for (long index = 0; index < taken; ++index) {
      text += " " + std::string(buffers[index].data(), messages[index].msg_len);
      if ((messages[index].msg_hdr.msg_flags & MSG_TRUNC) != 0) text += "/TRUNC";
    }
    return text;
  };
  see("nothing_queued", take(3, MSG_DONTWAIT));
  see("none_wanted", take(0, 0));
  for (const char* data : {"a", "bb", "toolong", "d"}) box.deliver(data);
  see("full_batch", take(3, 0));
  see("partial_batch", take(3, MSG_DONTWAIT));
  box.deliver("e");
  see("peek_repeats", take(2, MSG_PEEK));
  see("waitforone", take(3, MSG_WAITFORONE));
  box.deliver("f");
  box.deliver("g");
  timespec timeout{0, 0};
  see("expired_timeout_ends_after_one", take(3, 0, &timeout));
  timeout = {0, -1};
  see("bad_timeout", take(3, 0, &timeout));
  see("null", outcome(rds_recvmmsg(box.receiver.fd, nullptr, 1, MSG_DONTWAIT, nullptr)));
});

const Group kTimestamp("timestamp", [] {
  const auto stamped = [](int level, int option) {
    const Mailbox box;
    must(box.receiver.set(level, option, 1), "timestamps");
    box.deliver("x");
    return box.take();
  };
  see("socket_level", stamped(SOL_SOCKET, SO_TIMESTAMP));
  see("rds_level", stamped(SOL_RDS, SO_TIMESTAMP));
  see("new_form", stamped(SOL_SOCKET, SO_TIMESTAMP_NEW));
  see("new_form_rds_level", stamped(SOL_RDS, SO_TIMESTAMP_NEW));
  see("nanosecond_option", stamped(SOL_SOCKET, SO_TIMESTAMPNS));

  const Mailbox box;
  see("rds_level_length_3", box.receiver.set(SOL_RDS, SO_TIMESTAMP, 1, 3));
  see("rds_level_length_8", box.receiver.set(SOL_RDS, SO_TIMESTAMP, 1L));
  see("get_default", box.receiver.get(SOL_SOCKET, SO_TIMESTAMP));
  box.deliver("early");
  must(box.receiver.set(SOL_RDS, SO_TIMESTAMP, 1), "timestamps");
  see("get_after_rds_level", box.receiver.get(SOL_SOCKET, SO_TIMESTAMP));
  see("get_rds_level", box.receiver.get(SOL_RDS, SO_TIMESTAMP));
  see("off_at_arrival", box.take());

  timeval before{};
  timeval after{};
  gettimeofday(&before, nullptr);
  box.deliver("x");
  gettimeofday(&after, nullptr);
  pause_briefly();
  see("no_control_room", box.take({.control = 0, .flags = MSG_PEEK}));
  see("little_control_room", box.take({.control = 24, .flags = MSG_PEEK}));
  const timeval stamp = box.receiver.await().all<timeval>(SO_TIMESTAMP, SOL_SOCKET).at(0);
  see_whether("is_time_of_arrival", !timercmp(&stamp, &before, <) && !timercmp(&stamp, &after, >));

  box.deliver("late");
  must(box.receiver.set(SOL_SOCKET, SO_TIMESTAMP, 0), "timestamps");
  see("off_at_receive", box.take());
});

const Group kLatency("latency", [] {
  const Mailbox box;
  const auto select = [&](rds_rx_trace_so positions, socklen_t size = 4) {
    return box.receiver.set(SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY, positions, size);
  };
  const auto next = [&] {
    box.deliver("x");
    return box.take();
  };
  see("length_3", select({1, {0}}, 3));
  see("count_4", select({4, {0, 1, 2}}));
  see("two_positions", select({2, {2, 0}}));
  see("get", box.receiver.get(SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY));

  box.deliver("x");
  pause_briefly();
  const Received traced = box.receiver.await();
  see("control", traced.describe());
  const rds_cmsg_rx_trace trace = traced.all<rds_cmsg_rx_trace>(RDS_CMSG_RXPATH_LATENCY).at(0);
  see("count", trace.rx_traces);
  see("positions", text_of(trace.rx_trace_pos[0]) + " " + text_of(trace.rx_trace_pos[1]));
  see_whether("time_in_queue_is_in_nanoseconds",
              trace.rx_trace[0] > 40'000'000 && trace.rx_trace[0] < 60'000'000'000);

  must(box.receiver.set(SOL_SOCKET, SO_TIMESTAMP, 1), "timestamps");
  see("follows_the_timestamp", next());
  must(box.receiver.set(SOL_SOCKET, SO_TIMESTAMP, 0), "timestamps");
  see("position_3", select({1, {3}}));
  see("bad_position_turns_it_off", next());
  must(select({3, {0, 1, 2}}), "select");
  see("count_0", select({0, {}}));
  see("count_0_turns_it_off", next());
});

}  // namespace
}  // namespace conformance
