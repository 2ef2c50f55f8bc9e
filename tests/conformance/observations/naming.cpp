// socket, bind, connect, the two name calls and close.
#include <fcntl.h>
#include <unistd.h>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

long try_socket(int type, int protocol) {
  const long fd = outcome(rds_socket(AF_RDS, type, protocol));
  return fd < 0 ? fd : outcome(rds_close(fd));
}

const Group kSocket("socket", [] {
  see("seqpacket", try_socket(SOCK_SEQPACKET, 0));
  see("datagram", try_socket(SOCK_DGRAM, 0));
  see("stream", try_socket(SOCK_STREAM, 0));
  see("raw", try_socket(SOCK_RAW, 0));
  see("protocol", try_socket(SOCK_SEQPACKET, 1));
  see("unknown_type_flag", try_socket(SOCK_SEQPACKET | 0x100, 0));
  see_whether("blocks_by_default", (rds_fcntl(Socket().fd, F_GETFL) & O_NONBLOCK) == 0);
  see_whether("nonblock_flag", (rds_fcntl(Socket(SOCK_NONBLOCK).fd, F_GETFL) & O_NONBLOCK) != 0);
  see("nonblock_receive", Socket(SOCK_NONBLOCK).receive({}).result);
  see("descriptor_flags", outcome(rds_fcntl(Socket().fd, F_GETFD)));
  see("cloexec_flag", outcome(rds_fcntl(Socket(SOCK_CLOEXEC).fd, F_GETFD)));
  see("access_mode", outcome(rds_fcntl(Socket().fd, F_GETFL)) & O_ACCMODE);
});

void observe_calls_on(int fd) {
  char byte = 0;
  int value = 0;
  Address address = net.near;
  socklen_t size = sizeof value;
  see("bind", outcome(rds_bind(fd, &address.any, address.length)));
  see("connect", outcome(rds_connect(fd, &address.any, address.length)));
  see("getsockname", outcome(rds_getsockname(fd, &address.any, &address.length)));
  see("getpeername", outcome(rds_getpeername(fd, &address.any, &address.length)));
  see("send", outcome(rds_send(fd, &byte, 1, 0)));
  see("recv", outcome(rds_recv(fd, &byte, 1, MSG_DONTWAIT)));
  see("setsockopt", outcome(rds_setsockopt(fd, SOL_RDS, RDS_RECVERR, &value, size)));
  see("getsockopt", outcome(rds_getsockopt(fd, SOL_RDS, RDS_RECVERR, &value, &size)));
  see("ioctl", outcome(rds_ioctl(fd, SIOCRDSGETTOS, &byte)));
  see("close", outcome(rds_close(fd)));
}

const Group kBadDescriptor("bad_descriptor", [] { observe_calls_on(-1); });
const Group kNotASocket("not_a_socket", [] { observe_calls_on(open("/dev/null", O_RDWR)); });

const Group kBind("bind", [] {
  const auto fresh = [](const Address& address) { return Socket().bind(address); };
  see("ipv4", fresh(net.near));
  see("ipv6", fresh(net.near6));
  see("mapped", fresh(net.near.mapped()));
  see("family_unspec", fresh(net.near.with_family(AF_UNSPEC)));
  see("family_rds", fresh(net.near.with_family(AF_RDS)));
  see("length_0", fresh(net.near.with_length(0)));
  see("length_15", fresh(net.near.with_length(15)));
  see("ipv6_length_27", fresh(net.near6.with_length(27)));
  see("length_of_storage", fresh(net.near.with_length(128)));
  see("length_above_storage", fresh(net.near.with_length(129)));
  see("null", outcome(rds_bind(Socket().fd, nullptr, 16)));
  see("wildcard", fresh(Address("0.0.0.0")));
  see("broadcast", fresh(Address("255.255.255.255")));
  see("multicast", fresh(Address("224.0.0.1")));
  see("ipv6_wildcard", fresh(Address("::")));
  see("ipv6_multicast", fresh(Address("ff02::1", 4000, 1)));
  see("mapped_wildcard", fresh(Address("::ffff:0.0.0.0")));
  see("mapped_broadcast", fresh(Address("::ffff:255.255.255.255")));
  see("mapped_multicast", fresh(Address("::ffff:224.0.0.1")));
  see("link_local_without_scope", fresh(Address("fe80::101")));
  see("foreign", fresh(net.foreign));
  see("ipv6_foreign", fresh(Address("2001:db8:1::99")));
  see("foreign_before_port_1", fresh(net.foreign.with_port(1)));
  see("port_1", fresh(net.near.with_port(1)));
  see("port_2", fresh(net.near.with_port(2)));
  see("port_65535", fresh(net.near.with_port(65535)));
  see("rds_tcp_port", fresh(net.near.with_port(16385)));

  const Socket holder(net.near, 4000);
  see("twice", holder.bind(net.near.with_port(4001)));
  see("twice_before_foreign", holder.bind(net.foreign));
  see("in_use", fresh(net.near));
  see("in_use_as_mapped", fresh(net.near.mapped()));
  see("same_port_other_address", fresh(net.near6));

  const Socket second;
  must(second.set(SOL_SOCKET, SO_REUSEADDR, 1), "SO_REUSEADDR");
  see("in_use_despite_reuseaddr", second.bind(net.near));
  see("name_after_failure", second.name().describe());
  see("again_after_failure", second.bind(net.near.with_port(4001)));

  const Socket first_free;
  const Socket second_free;
  see("port_0", first_free.bind(net.near.with_port(0)));
  must(second_free.bind(net.near.with_port(0)), "bind");
  see_whether("port_0_is_2_or_more", first_free.name().port() >= 2);
  see_whether("port_0_twice_differs", first_free.name().port() != second_free.name().port());
});

const Group kConnect("connect", [] {
  const auto fresh = [](const Address& address) { return Socket().connect(address); };
  see("unbound", fresh(net.far));
  see("ipv6", fresh(net.far6));
  see("absent_host", fresh(net.absent));
  see("port_0", fresh(net.far.with_port(0)));
  see("length_1", fresh(net.far.with_length(1)));
  see("length_15", fresh(net.far.with_length(15)));
  see("ipv6_length_27", fresh(net.far6.with_length(27)));
  see("length_above_storage", fresh(net.far.with_length(129)));
  see("null", outcome(rds_connect(Socket().fd, nullptr, 16)));
  see("wildcard", fresh(Address("0.0.0.0")));
  see("broadcast", fresh(Address("255.255.255.255")));
  see("multicast", fresh(Address("224.0.0.1")));
  see("ipv6_wildcard", fresh(Address("::")));
  see("ipv6_multicast", fresh(Address("ff02::1", 4000, 1)));
  see("mapped_wildcard", fresh(Address("::ffff:0.0.0.0")));
  see("mapped_broadcast", fresh(Address("::ffff:255.255.255.255")));
  see("mapped_multicast", fresh(Address("::ffff:224.0.0.1")));
  see("link_local_without_scope", fresh(Address("fe80::102")));
  see("family_unspec", fresh(net.far.with_family(AF_UNSPEC)));
  see("family_rds", fresh(net.far.with_family(AF_RDS)));

  const Socket sender(net.near);
  const Socket first(net.far, 4000);
  const Socket second(net.far, 4001);
  must(sender.connect(first.name()), "connect");
  see("send", outcome(rds_send(sender.fd, "one", 3, 0)));
  see("default_destination", first.await().describe());
  must(sender.send(second.name(), "two"), "send");
  see("name_overrides", second.await().describe());
  must(second.send(sender.name(), "stranger"), "send");
  see("does_not_filter", sender.await().describe());
  see("again", sender.connect(second.name()));
  must(sender.send({}, "three"), "send");
  see("new_destination", second.await().describe());
  sender.connect(net.far.with_family(AF_UNSPEC));
  see("cannot_be_undone", sender.peer_name());
  must(sender.connect(first.name().mapped()), "connect");
  must(sender.send({}, "four"), "send");
  see("mapped_destination", first.await().describe());
  see("other_ip_version", sender.connect(net.far6));
});

const Group kNames("name", [] {
  const auto connected = [](const Address& address) {
    Socket socket;
    must(socket.connect(address), "connect");
    return socket;
  };
  see("unbound", Socket().name().describe());
  see("ipv4", Socket(net.near, 4000).name().describe());
  see("ipv6", Socket(net.near6, 4000).name().describe());
  see("mapped", Socket(net.near.mapped(), 4000).name().describe());
  see("scope_of_global", Socket(net.near6.with_scope(1), 4000).name().describe());
  see("unbound_connected", connected(net.far).name().describe());
  see("unbound_connected_ipv6", connected(net.far6).name().describe());
  see("unbound_connected_mapped", connected(net.far.mapped()).name().describe());
  see("peer_unconnected", Socket().peer_name());
  see("peer_only_bound", Socket(net.near).peer_name());
  see("peer_ipv4", connected(net.far).peer_name());
  see("peer_ipv6", connected(net.far6).peer_name());
  see("peer_mapped", connected(net.far.mapped()).peer_name());
  see("peer_port_0", connected(net.far.with_port(0)).peer_name());

  const Socket bound(net.near, 4000);
  Address cut = Address().with_length(4);
  see("short_buffer", outcome(rds_getsockname(bound.fd, &cut.any, &cut.length)));
  see("short_buffer_holds", cut.describe());
  socklen_t length = 0;
  see("length_0", outcome(rds_getsockname(bound.fd, nullptr, &length)));
  see("length_0_becomes", length);
  see("null_address", outcome(rds_getsockname(bound.fd, nullptr, &length)));
  see("null_length", outcome(rds_getsockname(bound.fd, &cut.any, nullptr)));
  length = -1;
  see("negative_length", outcome(rds_getsockname(bound.fd, &cut.any, &length)));
});

void observe_scopes() {
  const Socket bound(net.near_link, 4000);
  see("name", bound.name().describe());
  see_whether("name_has_the_scope",
              bound.name().ipv6.sin6_scope_id == net.near_link.ipv6.sin6_scope_id);
  see("in_use", Socket().bind(net.near_link));
  see("bind_on_wrong_interface", Socket().bind(net.near_link.with_scope(net.other_scope)));
  see("connect_other_scope", bound.connect(net.far_link.with_scope(net.other_scope)));
  see("connect", bound.connect(net.far_link));
  see("peer", bound.peer_name());
  see("send_without_scope", bound.send(net.far_link.with_scope(0), "x"));
  see("send_other_scope", bound.send(net.far_link.with_scope(net.other_scope), "x"));

  const Socket connected;
  see("connect_unbound", connected.connect(net.far_link.with_scope(net.other_scope)));
  see("bind_other_scope_than_peer", connected.bind(net.near_link.with_port(4001)));

  const Socket neighbour(net.near_link, 4001);
  see("send_to_own_address", neighbour.send(net.near_link, "own"));
  const Received received = bound.await();
  see("receive", received.describe());
  see("source", received.from.describe());
}
const Group kScopes("scope", observe_scopes, "tcp,rdma");

const Group kClose("close", [] {
  const Socket sender(net.near);
  Socket receiver(net.far, 4000);
  must(sender.send(net.far, "unread"), "send");
  must(receiver.await({.flags = MSG_PEEK}).result, "peek");
  const int fd = receiver.fd;
  see("result", receiver.close());
  see("twice", outcome(rds_close(fd)));
  const Socket successor(net.far, 4000);
  see("unread_is_discarded", successor.receive().describe());
  must(sender.send(net.far, "fresh"), "send");
  see("port_serves_again", successor.await().describe());
});

void observe_linger() {
  const auto close_takes_a_second = [](linger setting) {
    Socket sender(net.near);
    must(sender.set(SOL_SOCKET, SO_LINGER, setting), "SO_LINGER");
    must(sender.send(net.absent, "never acknowledged"), "send");
    const auto start = std::chrono::steady_clock::now();
    must(sender.close(), "close");
    return std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(990);
  };
  see_whether("close_waits_by_default", close_takes_a_second({0, 0}));
  see_whether("close_waits_for_so_linger", close_takes_a_second({1, 1}));
}
const Group kLinger("linger", observe_linger, "tcp,rdma");

}  // namespace
}  // namespace conformance
