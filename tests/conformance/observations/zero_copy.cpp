// MSG_ZEROCOPY and its cookies.
#include <algorithm>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

constexpr int kZeroCopy = MSG_ZEROCOPY | MSG_DONTWAIT;
constexpr std::string_view kLentData = "lent";

Control with_cookie(std::uint32_t cookie) { return Control().add(RDS_CMSG_ZCOPY_COOKIE, cookie); }

const Group kZeroCopyChecks("zerocopy_check", [] {
  const Socket sender(net.near);
  const Socket receiver(net.far, 4000);
  see("default", sender.get(SOL_SOCKET, SO_ZEROCOPY));
  see("without_the_option", sender.send(net.far, kLentData, kZeroCopy, with_cookie(1)));
  see("flag_alone_without_the_option", sender.send(net.far, kLentData, kZeroCopy));
  see("option_2", sender.set(SOL_SOCKET, SO_ZEROCOPY, 2));
  see("option_1", sender.set(SOL_SOCKET, SO_ZEROCOPY, 1));
  see("option_reads", sender.get(SOL_SOCKET, SO_ZEROCOPY));
  see("without_a_cookie", sender.send(net.far, kLentData, kZeroCopy));
  see("without_the_flag", sender.send(net.far, kLentData, 0, with_cookie(1)));
  see("short_cookie",
      sender.send(net.far, kLentData, kZeroCopy, Control().add(RDS_CMSG_ZCOPY_COOKIE, 1, 2)));
  see("empty_payload", sender.send(net.far, "", kZeroCopy, with_cookie(1)));
  see("failures_complete_nothing", sender.receive().describe());
  see("plain_send", sender.send(net.far, "plain"));
  see("send", sender.send(net.far, kLentData, kZeroCopy, with_cookie(1)));
  sender.flush(net.far);
});

void observe_completions() {
  const Socket sender = quiet_socket(net.near);
  const Socket receiver(net.far, 4000);
  must(sender.set(SOL_SOCKET, SO_ZEROCOPY, 1), "SO_ZEROCOPY");
  const auto lend = [&](const Address& to, std::uint32_t cookie) {
    must(sender.send(to, kLentData, kZeroCopy, with_cookie(cookie)), "send");
  };
  const auto cookies_in = [](const Received& received) {
    const auto batch = received.all<rds_zcopy_cookies>(RDS_CMSG_ZCOPY_COMPLETION).at(0);
    return std::vector(batch.cookies, batch.cookies + batch.num);
  };
  const auto readable = [&] { return eventually([&] { return sender.events(POLLIN) == "IN"; }); };

  lend(net.far, 77);
  see("arrives", receiver.await().describe());
  see_whether("raises_pollin", readable());
  see("not_in_the_error_queue", sender.receive({.flags = MSG_ERRQUEUE | MSG_DONTWAIT}).describe());
  see("no_control_room", sender.receive({.control = 0, .flags = MSG_DONTWAIT}).describe());
  see("control_room_55", sender.receive({.control = 55, .flags = MSG_DONTWAIT}).describe());
  must(sender.set(SOL_SOCKET, SO_RCVTIMEO, timeval{0, 20'000}), "SO_RCVTIMEO");
  see("does_not_end_a_blocking_call", sender.receive({}).describe());
  const Received completion = sender.await({.control = 56});
  see("completion", completion.describe());
  see("cookie", cookies_in(completion).at(0));
  see("reported_once", sender.receive().describe());
  see("events_afterwards", sender.events(POLLIN));

  lend(net.absent, 1);
  pause_briefly();
  see("not_before_the_ack", sender.receive().describe());
  must(sender.cancel(net.absent), "cancel");
  see_whether("cancel_completes", readable());
  must(receiver.send(sender.name(), "data"), "send");
  receiver.flush(net.near);
  see("rides_on_a_datagram", sender.await({.flags = MSG_PEEK}).describe());
  see("peek_consumes_it", sender.await().describe());

  for (std::uint32_t cookie = 1; cookie <= 10; ++cookie) lend(net.absent, cookie);
  must(sender.cancel(net.absent), "cancel");
  std::vector<std::uint32_t> cookies;
  std::size_t largest_batch = 0;
  while (cookies.size() < 10) {
    const std::vector<std::uint32_t> batch = cookies_in(sender.await());
    largest_batch = std::max(largest_batch, batch.size());
    cookies.insert(cookies.end(), batch.begin(), batch.end());
  }
  std::sort(cookies.begin(), cookies.end());
  std::string text;
  for (const std::uint32_t cookie : cookies) text += (text.empty() ? "" : " ") + text_of(cookie);
  see("each_of_ten", text);
  see_whether("batches_hold_at_most_8", largest_batch <= 8);

  const Socket neighbour(net.near, 4000);
  lend(net.near, 5);
  see("local_arrives", neighbour.await().describe());
  see("local_cookie", cookies_in(sender.await()).at(0));
}
const Group kZeroCopyCompletions("zerocopy", observe_completions, "tcp");

}  // namespace
}  // namespace conformance
