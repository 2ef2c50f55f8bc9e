// sendmsg and its relatives: the checks, their order, and what arrives.
#include <array>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

constexpr std::size_t kLargest = 1 << 20;

const Group kSendChecks("send_check", [] {
  const Socket sender(net.near);
  const Socket sender6(net.near6);
  const Socket unbound;
  const Socket receiver(net.far, 4000);
  const Address wildcard("0.0.0.0");
  see("flag_none", sender.send(net.far, "x", 0));
  see("flag_dontwait", sender.send(net.far, "x", MSG_DONTWAIT));
  see("flag_nosignal", sender.send(net.far, "x", MSG_NOSIGNAL));
  see("flag_more", sender.send(net.far, "x", MSG_MORE));
  see("flag_eor", sender.send(net.far, "x", MSG_EOR));
  see("flag_oob", sender.send(net.far, "x", MSG_OOB));
  see("flag_dontroute", sender.send(net.far, "x", MSG_DONTROUTE));
  see("flag_confirm", sender.send(net.far, "x", MSG_CONFIRM));
  see("flag_before_name", sender.send(wildcard, "x", MSG_MORE));

  see("name_length_15", sender.send(net.far.with_length(15), "x"));
  see("name_ipv6_length_27", sender6.send(net.far6.with_length(27), "x"));
  see("name_length_of_storage", sender.send(net.far.with_length(128), "x"));
  see("name_family_unspec", sender.send(net.far.with_family(AF_UNSPEC), "x"));
  see("name_family_rds", sender.send(net.far.with_family(AF_RDS), "x"));
  see("name_wildcard", sender.send(wildcard, "x"));
  see("name_broadcast", sender.send(Address("255.255.255.255"), "x"));
  see("name_multicast", sender.send(Address("224.0.0.1"), "x"));
  see("name_ipv6_wildcard", sender6.send(Address("::"), "x"));
  see("name_ipv6_multicast", sender6.send(Address("ff02::1", 4000, 1), "x"));
  see("name_mapped_wildcard", sender.send(wildcard.mapped(), "x"));
  see("name_mapped_multicast", sender.send(Address("::ffff:224.0.0.1"), "x"));
  see("name_link_local_without_scope", sender6.send(Address("fe80::102"), "x"));
  see("name_before_unbound", unbound.send(wildcard, "x"));

  see("unbound", unbound.send(net.far, "x"));
  see("unbound_is_not_bound_by_it", unbound.name().describe());
  must(unbound.connect(net.far), "connect");
  see("unbound_connected", unbound.send({}, "x"));
  see("no_destination", sender.send({}, "x"));
  see("unbound_before_size", unbound.send(net.far, filler(kLargest + 1)));

  see("ipv4_to_ipv6", sender.send(net.far6, "x"));
  see("ipv6_to_ipv4", sender6.send(net.far, "x"));
  see("ipv6_to_mapped", sender6.send(net.far.mapped(), "x"));
  see("ipv4_to_mapped", sender.send(net.far.mapped(), "x"));
  see("version_before_size", sender.send(net.far6, filler(kLargest + 1)));

  const Control unknown = Control().add(99, 0);
  Control overlong = unknown;
  overlong.bytes[0] = 100;
  Control stunted = unknown;
  stunted.bytes[0] = 8;
  see("control_overlong", sender.send(net.far, "x", 0, overlong));
  see("control_stunted", sender.send(net.far, "x", 0, stunted));
  see("control_shorter_than_a_header", sender.send(net.far, "x", 0, {"abcd"}));
  see("control_unknown_type", sender.send(net.far, "x", 0, unknown));
  see("control_receive_only_type",
      sender.send(net.far, "x", 0, Control().add(RDS_CMSG_CONG_UPDATE, 0L)));
  see("control_other_level", sender.send(net.far, "x", 0, Control().add(99, 0, 4, IPPROTO_IP)));
  see("control_malformed_before_size", sender.send(net.far, filler(kLargest + 1), 0, overlong));
  see("size_before_unknown_control", sender.send(net.far, filler(kLargest + 1), 0, unknown));

  see("above_default_limit", sender.send(net.far, filler(106'497)));
  see("above_largest", sender.send(net.far, filler(kLargest + 1)));
  see("null_data", outcome(rds_sendto(sender.fd, nullptr, 1, 0, &net.far.any, net.far.length)));
  see("null_empty_data",
      outcome(rds_sendto(sender.fd, nullptr, 0, 0, &net.far.any, net.far.length)));
  see("null_header", outcome(rds_sendmsg(sender.fd, nullptr, 0)));
  see("sendto_name_above_storage", outcome(rds_sendto(sender.fd, "x", 1, 0, &net.far.any, 129)));

  std::vector<iovec> pieces(1025, {const_cast<char*>("x"), 1});
  msghdr message{&net.far.any, net.far.length, pieces.data(), 1025};
  see("pieces_1025", outcome(rds_sendmsg(sender.fd, &message, 0)));
  message.msg_iovlen = 1024;
  see("pieces_1024", outcome(rds_sendmsg(sender.fd, &message, 0)));
  message.msg_iovlen = 0;
  see("pieces_0", outcome(rds_sendmsg(sender.fd, &message, 0)));
  message.msg_iovlen = 1;
  pieces[0].iov_len = SIZE_MAX;
  see("piece_of_negative_length", outcome(rds_sendmsg(sender.fd, &message, 0)));
  message.msg_iov = nullptr;
  see("pieces_null", outcome(rds_sendmsg(sender.fd, &message, 0)));
  sender.flush(net.far);
});

std::string patterned(std::size_t size) {
  std::string data(size, 0);
  for (std::size_t index = 0; index < size; ++index)
    data[index] = 'a' + (index + index / 4093) % 26;
  return data;
}

void force_buffer(const Socket& socket, int forced_option, int option, int size) {
  if (socket.set(SOL_SOCKET, forced_option, size) < 0)
    must(socket.set(SOL_SOCKET, option, size), "buffer");
}

const Group kDelivery("delivery", [] {
  const Socket sender(net.near, 4001);
  const Socket receiver(net.far, 4000);
  const auto arrives = [&](std::size_t size) {
    const std::string data = patterned(size);
    return sender.send(net.far, data, 0) == std::ssize(data) &&
           receiver.await({.data = size + 1}).data == data;
  };
  force_buffer(receiver, SO_RCVBUFFORCE, SO_RCVBUF, 4 * kLargest);
  see_whether("default_limit", arrives(106'496));
  force_buffer(sender, SO_SNDBUFFORCE, SO_SNDBUF, 2 * kLargest);
  for (const std::size_t size : {1, 4095, 4096, 4097, 8192, 1 << 20}) {
    see_whether("bytes_" + std::to_string(size), arrives(size));
  }
  see("above_largest_with_room", sender.send(net.far, filler(kLargest + 1)));

  std::string order;
  for (char letter = 'a'; letter <= 'p'; ++letter) must(sender.send(net.far, {&letter, 1}), "send");
  for (int count = 0; count < 16; ++count) order += receiver.await().data;
  see("order", order);

  iovec pieces[] = {{const_cast<char*>("ga"), 2}, {nullptr, 0}, {const_cast<char*>("ther"), 4}};
  const msghdr message{&net.far.any, net.far.length, pieces, 3};
  must(outcome(rds_sendmsg(sender.fd, &message, 0)), "sendmsg");
  const Received gathered = receiver.await();
  see("gather", gathered.describe());
  see("source", gathered.from.describe());

  must(sender.send(sender.name(), "self"), "send");
  see("to_itself", sender.await().describe());
  const Socket neighbour(net.near, 4002);
  must(sender.send(neighbour.name(), "next door"), "send");
  see("to_own_address_source", neighbour.await().from.describe());

  const Socket sender6(net.near6, 4001);
  const Socket receiver6(net.far6, 4000);
  must(sender6.send(net.far6, "six"), "send");
  const Received six = receiver6.await();
  see("ipv6", six.describe());
  see("ipv6_source", six.from.describe());
  const Socket mapped(net.near.mapped(), 4003);
  must(mapped.send(net.far.mapped(), "mapped"), "send");
  see("mapped_source", receiver.await().from.describe());

  see("to_unbound_port", sender.send(net.far.with_port(4009), "early"));
  sender.flush(net.far);
  const Socket latecomer(net.far, 4009);
  must(sender.send(latecomer.name(), "late"), "send");
  see("unbound_port_keeps_nothing", latecomer.await().describe());
  see("to_absent_host", sender.send(net.absent, "x"));
  see("no_error_is_left", sender.get(SOL_SOCKET, SO_ERROR));
});

const Group kPing("ping", [] {
  const Socket sender(net.near);
  // The kernel's loopback transport loses the pong from any address but the sender's own.
  const Address host = (running("loop") ? net.near : net.far).with_port(0);
  see("send", sender.send(host, ""));
  const Received pong = sender.await();
  see("pong", pong.describe());
  see("pong_source", pong.from.describe());
  see("with_payload", sender.send(host, "payload"));
  see("payload_is_not_returned", sender.await().describe());
  must(sender.send(net.near.with_port(0), ""), "send");
  see("own_address", sender.await().from.describe());
  const Socket sender6(net.near6);
  must(sender6.send(net.far6.with_port(0), ""), "send");
  see("ipv6", sender6.await().from.describe());
});

const Group kSendMany("sendmmsg", [] {
  const Socket sender(net.near);
  const Socket receiver(net.far, 4000);
  iovec piece{const_cast<char*>("many"), 4};
  std::array<mmsghdr, 3> messages{};
  for (mmsghdr& message : messages) message.msg_hdr = {&net.far.any, net.far.length, &piece, 1};
  see("none", outcome(rds_sendmmsg(sender.fd, messages.data(), 0, 0)));
  see("one", outcome(rds_sendmmsg(sender.fd, messages.data(), 1, 0)));
  see("one_length", messages[0].msg_len);
  see("one_arrives", receiver.await().describe());
  see("three", outcome(rds_sendmmsg(sender.fd, messages.data(), 3, 0)));
  see("bad_flag", outcome(rds_sendmmsg(sender.fd, messages.data(), 1, MSG_MORE)));
  see("null", outcome(rds_sendmmsg(sender.fd, nullptr, 1, 0)));
  see("unbound", outcome(rds_sendmmsg(Socket().fd, messages.data(), 1, 0)));
  sender.flush(net.far);
});

}  // namespace
}  // namespace conformance
