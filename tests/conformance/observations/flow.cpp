// The send budget, cancelling, and congestion with its monitor.
#include <thread>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

// Does `release` a moment after the blocking `call` has begun.
long released_by(const std::function<void()>& release, const std::function<long()>& call) {
  const std::jthread helper([&] {
    pause_briefly();
    release();
  });
  return call();
}

void observe_budget() {
  const Socket sender = quiet_socket(net.near);
  const Socket receiver(net.far, 4000);
  must(sender.set(SOL_SOCKET, SO_SNDBUF, 4096), "SO_SNDBUF");
  see("above_limit", sender.send(net.absent, filler(4097)));
  bool all_taken = true;
  for (int count = 0; count < 200; ++count) all_taken &= sender.send(net.absent, "") == 0;
  see_whether("empty_messages_are_free", all_taken);
  see("just_below_limit", sender.send(net.absent, filler(4095)));
  see("events_below_limit", sender.events());
  see("one_may_overshoot", sender.send(net.absent, filler(4096)));
  see("full", sender.send(net.absent, "x"));
  see("full_refuses_empty", sender.send(net.absent, ""));
  see("full_for_every_host", sender.send(net.far, "x"));
  see("size_before_full", sender.send(net.far, filler(4097)));
  see("events_when_full", sender.events());
  see("other_socket_is_free", Socket(net.near).send(net.absent, "x"));
  must(sender.set(SOL_SOCKET, SO_SNDBUF, 16384), "SO_SNDBUF");
  see("events_after_growing", sender.events());
  must(sender.set(SOL_SOCKET, SO_SNDBUF, 4096), "SO_SNDBUF");
  see("events_after_shrinking", sender.events());

  must(sender.set(SOL_SOCKET, SO_SNDTIMEO, timeval{0, 30'000}), "SO_SNDTIMEO");
  see("timeout", sender.send(net.far, "x", 0));
  must(sender.set(SOL_SOCKET, SO_SNDTIMEO, timeval{kPatience.count(), 0}), "SO_SNDTIMEO");
  see("cancel_wakes_a_blocked_send", released_by([&] { sender.cancel(net.absent); },
                                                 [&] { return sender.send(net.far, "woken", 0); }));
  see("refused_messages_never_arrive", receiver.await().describe());

  const Socket exact(net.near);
  must(exact.set(SOL_SOCKET, SO_SNDBUF, 4096), "SO_SNDBUF");
  must(exact.send(net.absent, filler(4096)), "send");
  see("exactly_at_limit", exact.send(net.absent, ""));

  long sent = 0;
  for (int count = 0; count < 10 && sent >= 0; ++count)
    sent = sender.send(net.far, filler(4096), 0);
  see("acks_free_it_without_a_read", sent);
  see_whether("writable_again", eventually([&] { return sender.events() == "OUT"; }));
}
const Group kBudget("budget", observe_budget, "tcp,rdma");

void observe_cancel() {
  const auto frees = [](const Address& cancelled) {
    const Socket sender(net.near);
    fill_send_buffer(sender);
    must(sender.cancel(cancelled), "cancel");
    return sender.send(net.absent, "x") == 1;
  };
  see_whether("same_destination", frees(net.absent));
  see_whether("other_port", frees(net.absent.with_port(4001)));
  see_whether("port_0", frees(net.absent.with_port(0)));
  see_whether("other_host", frees(net.far));
  see_whether("wildcard", frees(Address("0.0.0.0")));
  see_whether("family_is_not_read", frees(net.absent.with_family(AF_UNIX)));
  see_whether("length_27_is_ipv4", frees(net.absent.with_length(27)));
  see_whether("ipv4_in_a_storage", frees(net.absent.with_length(128)));
  see_whether("mapped", frees(net.absent.mapped()));

  const Socket sender(net.near);
  const Socket bystander(net.near);
  fill_send_buffer(bystander);
  must(sender.cancel(net.absent), "cancel");
  see("other_socket_keeps_its_own", bystander.send(net.absent, "x"));
}
const Group kCancel("cancel", observe_cancel, "tcp,rdma");

const Group kCancelChecks("cancel_check", [] {
  const Socket sender(net.near);
  const Socket receiver(net.far, 4000);
  see("unbound", Socket().cancel(net.far));
  see("unbound_before_length", Socket().cancel(net.far.with_length(15)));
  see("length_15", sender.cancel(net.far.with_length(15)));
  see("length_0", sender.cancel(net.far.with_length(0)));
  see("null", outcome(rds_setsockopt(sender.fd, SOL_RDS, RDS_CANCEL_SENT_TO, nullptr, 16)));
  see("no_match", sender.cancel(net.far));
  must(sender.send(net.far, "there"), "send");
  sender.flush(net.far);
  must(sender.cancel(net.far), "cancel");
  see("delivered_stays", receiver.await().describe());
  must(sender.send(net.far, "next"), "send");
  see("later_messages_arrive", receiver.await().describe());
});

// Empty messages add nothing to the receiver's count, so they can probe without disturbing it.
long probe(const Socket& sender, const Address& to) {
  sender.flush(to);
  pause_briefly();
  return sender.send(to, "");
}

bool reopens(const Socket& sender, const Address& to) {
  return eventually([&] { return sender.send(to, "") == 0; });
}

void observe_thresholds() {
  const Socket sender(net.near);
  const Socket receiver(net.far, 4000);
  must(receiver.set(SOL_SOCKET, SO_RCVBUF, 4096), "SO_RCVBUF");
  for (const int size : {2049, 1, 2046}) must(sender.send(net.far, filler(size)), "send");
  see("at_limit", probe(sender, net.far));
  must(sender.send(net.far, "x"), "send");
  long refused = 0;
  eventually([&] { return (refused = sender.send(net.far, "")) < 0; });
  see("above_limit", refused);
  must(receiver.await({.flags = MSG_PEEK}).result, "peek");
  see("after_peek", probe(sender, net.far));
  must(receiver.await({.data = 1}).result, "receive");
  see("at_half", probe(sender, net.far));
  must(receiver.set(SOL_SOCKET, SO_RCVBUF, 65536), "SO_RCVBUF");
  see("after_growing_the_buffer", probe(sender, net.far));
  must(receiver.set(SOL_SOCKET, SO_RCVBUF, 4096), "SO_RCVBUF");
  must(receiver.await().result, "receive");
  see_whether("below_half_reopens", reopens(sender, net.far));
}
const Group kThresholds("threshold", observe_thresholds, "tcp,rdma");

void observe_congestion() {
  const FarThatWakesSenders far;
  const Socket sender = quiet_socket(net.near);
  Socket receiver(net.far, 4000);
  const Socket neighbour(net.far, 4064);
  see("refusal", congest(sender, receiver));
  see("for_every_sender", Socket(net.near).send(net.far, "x"));
  see("other_port_flows", sender.send(neighbour.name(), "flows"));
  see("other_port_receives", neighbour.await().describe());
  see("still_writable", sender.events(POLLOUT));
  see("size_before_congestion", sender.send(net.far, filler(200'000)));
  must(receiver.send(sender.name(), "reply"), "send");
  see_whether("congested_socket_can_send",
              eventually([&] { return sender.receive().data == "reply"; }));
  const Socket full(net.near);
  fill_send_buffer(full);
  see("congestion_before_full", full.send(net.far, "x"));

  // A call that honours the timeout is over long before the release.
  must(sender.set(SOL_SOCKET, SO_SNDTIMEO, timeval{0, 10'000}), "SO_SNDTIMEO");
  {
    const std::jthread reader([&](const std::stop_token& returned) {
      const int turns = running("kernel") ? 6 : 200;
      for (int turn = 0; turn < turns && !returned.stop_requested(); ++turn) pause_briefly();
      drain(receiver);
    });
    see("send_timeout", sender.send(net.far, "x", 0));
  }
  must(sender.set(SOL_SOCKET, SO_SNDTIMEO, timeval{}), "SO_SNDTIMEO");
  reopens(sender, net.far);
  congest(sender, receiver);
  see("read_wakes_a_blocked_send",
      released_by([&] { drain(receiver); }, [&] { return sender.send(net.far, "woken", 0); }));
  congest(sender, receiver);
  must(receiver.close(), "close");
  see_whether("close_reopens", reopens(sender, net.far));
  sender.flush(net.far);
}
const Group kCongestion("congestion", observe_congestion, "tcp,rdma");

void observe_monitor() {
  const FarThatWakesSenders far;
  const Socket sender = quiet_socket(net.near);
  const Socket bystander = quiet_socket(net.near);
  const Socket receiver(net.far, 4005);
  // Any map may fire the bit early, so it is armed once more after the maps have settled.
  const auto arm = [&] {
    congest(sender, receiver);
    pause_briefly();
    drain(sender);
    sender.send(receiver.name(), "");
  };
  const auto fire = [&] {
    arm();
    drain(receiver);
    return eventually([&] { return sender.events(POLLIN) == "IN"; });
  };

  arm();
  see("events_while_congested", sender.events());
  drain(receiver);
  reopens(bystander, receiver.name());
  drain(bystander);
  see_whether("release_raises_pollin", fire());
  see("events_of_a_bystander", bystander.events());
  const Socket writer(net.far);
  must(writer.send(sender.name(), "data"), "send");
  writer.flush(net.near);
  const Received update = sender.await();
  see("update_overtakes_data", update.describe());
  see_whether("mask_is_port_modulo_64",
              update.all<std::uint64_t>(RDS_CMSG_CONG_UPDATE).at(0) == RDS_CONG_MONITOR_MASK(4005));
  see("data_follows", sender.await().describe());
  see("reported_once", sender.receive().describe());
  see("events_afterwards", sender.events());

  fire();
  see("peek", sender.await({.flags = MSG_PEEK}).describe());
  see("peek_consumes_it", sender.receive().describe());
  fire();
  see("no_control_room", sender.await({.control = 0}).describe());
  see("no_control_room_consumes_it", sender.receive().describe());
  fire();
  must(sender.set(SOL_RDS, RDS_CONG_MONITOR, 0), "monitor");
  see("off_discards_it", sender.receive().describe());

  must(sender.set(SOL_RDS, RDS_CONG_MONITOR, 1), "monitor");
  must(sender.set(SOL_SOCKET, SO_RCVTIMEO, timeval{kPatience.count(), 0}), "SO_RCVTIMEO");
  arm();
  see("wakes_a_blocked_receive",
      released_by([&] { drain(receiver); }, [&] { return sender.receive({}).result; }));

  must(receiver.set(SOL_RDS, RDS_CONG_MONITOR, 1), "monitor");
  congest(sender, receiver);
  must(receiver.set(SOL_RDS, RDS_CONG_MONITOR, 0), "monitor");
  see_whether("off_clears_own_congestion", reopens(sender, receiver.name()));
  sender.flush(net.far);
}
const Group kMonitor("monitor", observe_monitor, "tcp,rdma");

void observe_unmonitored() {
  const FarThatWakesSenders far;
  const Socket sender(net.near);
  const Socket bystander(net.near);
  const Socket receiver(net.far, 4000);
  constexpr short kWanted = POLLIN | POLLRDNORM | POLLWRBAND;
  see("first_poll", bystander.events(kWanted));
  congest(sender, receiver);
  eventually(
      [&] { return sender.events(kWanted) == "none" && bystander.events(kWanted) == "none"; });
  sender.send(net.far, "");
  pollfd watched{sender.fd, kWanted, 0};
  released_by([&] { drain(receiver); },
              [&] { return rds_poll(&watched, 1, kPatience.count() * 1000); });
  see("release_wakes_poll", events_text(watched.revents));
  see("bystander_after_release", bystander.events(kWanted));
  see_whether("poll_goes_quiet", eventually([&] { return sender.events(kWanted) == "none"; }));
  see("nothing_to_receive", sender.receive().describe());
}
const Group kUnmonitored("unmonitored", observe_unmonitored, "tcp,rdma");

const Group kLocalFlow("local", [] {
  const Socket sender(net.near);
  const Socket receiver(net.near, 4000);
  must(receiver.set(SOL_SOCKET, SO_RCVBUF, 4096), "SO_RCVBUF");
  must(sender.send(net.near, filler(5000)), "send");
  see("own_address_overfilled", probe(sender, net.near));
  see("nothing_is_dropped", receiver.await({.data = 8192}).result);
  if (running("loop")) {
    must(sender.set(SOL_SOCKET, SO_SNDBUF, 4096), "SO_SNDBUF");
    must(sender.send(net.absent, filler(4096)), "send");
    pause_briefly();
    see("after_a_message_to_nobody", sender.send(net.absent, "x"));
  }
});

}  // namespace
}  // namespace conformance
