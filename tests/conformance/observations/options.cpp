// Socket options and ioctls.
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

// The result and the length of a getsockopt into a buffer of this size.
std::string get_sized(const Socket& socket, int level, int option, socklen_t size) {
  char buffer[64] = {};
  const long result = outcome(rds_getsockopt(socket.fd, level, option, buffer, &size));
  return result < 0 ? text_of(result) : "length=" + std::to_string(size);
}

std::string set_and_get(int level, int option, int value) {
  const Socket socket;
  const long result = socket.set(level, option, value);
  return result < 0 ? text_of(result) : socket.get(level, option);
}

const Group kRdsOptions("option", [] {
  const Socket socket;
  see("set_other_level", socket.set(IPPROTO_IP, IP_TOS, 1));
  see("get_other_level", socket.get(IPPROTO_IP, IP_TOS));
  for (const int number : {0, 4, 9, 11, 12, RDS_INFO_COUNTERS}) {
    see("set_number_" + std::to_string(number), socket.set(SOL_RDS, number, 1));
  }
  for (const int number : {0, 1, 2, 3, 9, 9999, 10018}) {
    see("get_number_" + std::to_string(number), socket.get(SOL_RDS, number));
  }
  see("recverr_default", socket.get(SOL_RDS, RDS_RECVERR));
  see("recverr_on", set_and_get(SOL_RDS, RDS_RECVERR, 7));
  see("recverr_off", set_and_get(SOL_RDS, RDS_RECVERR, 0));
  see("recverr_set_length_3", socket.set(SOL_RDS, RDS_RECVERR, 1, 3));
  see("recverr_set_length_8", socket.set(SOL_RDS, RDS_RECVERR, 1L));
  see("recverr_set_negative_length", socket.set(SOL_RDS, RDS_RECVERR, 1, -1));
  see("recverr_set_null", outcome(rds_setsockopt(socket.fd, SOL_RDS, RDS_RECVERR, nullptr, 4)));
  see("recverr_get_length_3", get_sized(socket, SOL_RDS, RDS_RECVERR, 3));
  see("recverr_get_length_8", get_sized(socket, SOL_RDS, RDS_RECVERR, 8));
  socklen_t size = 4;
  see("recverr_get_null", outcome(rds_getsockopt(socket.fd, SOL_RDS, RDS_RECVERR, nullptr, &size)));
  see("recverr_get_null_length",
      outcome(rds_getsockopt(socket.fd, SOL_RDS, RDS_RECVERR, &size, nullptr)));
  see("monitor_set", socket.set(SOL_RDS, RDS_CONG_MONITOR, 1));
  see("monitor_set_as_mask", socket.set(SOL_RDS, RDS_CONG_MONITOR, ~0UL));
  see("monitor_length_3", socket.set(SOL_RDS, RDS_CONG_MONITOR, 1, 3));
  see("monitor_get", socket.get(SOL_RDS, RDS_CONG_MONITOR));
});

const Group kTransport("transport", [] {
  const auto choose = [](const Socket& socket, int transport) {
    return socket.set(SOL_RDS, SO_RDS_TRANSPORT, transport);
  };
  const auto choose_and_bind = [&](int transport, const Address& address) {
    const Socket socket;
    long result = choose(socket, transport);
    if (result == 0) result = socket.bind(address);
    return result < 0 ? text_of(result) : socket.get(SOL_RDS, SO_RDS_TRANSPORT);
  };
  see("unbound", Socket().get(SOL_RDS, SO_RDS_TRANSPORT));
  see("bound", Socket(net.near).get(SOL_RDS, SO_RDS_TRANSPORT));
  see("bound_ipv6", Socket(net.near6).get(SOL_RDS, SO_RDS_TRANSPORT));
  see("get_length_3", get_sized(Socket(), SOL_RDS, SO_RDS_TRANSPORT, 3));
  see("get_length_8", get_sized(Socket(), SOL_RDS, SO_RDS_TRANSPORT, 8));
  see("choose_tcp", set_and_get(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_TCP));
  see("choose_1", choose(Socket(), 1));
  see("choose_3", choose(Socket(), 3));
  see("choose_none", choose(Socket(), -1));
  see("choose_length_3", Socket().set(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_TCP, 3));
  see("choose_length_8", Socket().set(SOL_RDS, SO_RDS_TRANSPORT, long{RDS_TRANS_TCP}));
  see("choose_after_bind", choose(Socket(net.near), RDS_TRANS_TCP));
  see("bound_before_bad_value", choose(Socket(net.near), 3));
  see("tcp_then_bind", choose_and_bind(RDS_TRANS_TCP, net.near));
  see("tcp_then_foreign_bind", choose_and_bind(RDS_TRANS_TCP, net.foreign));
  if (running("!loop")) see("rdma_then_bind", choose_and_bind(RDS_TRANS_IB, net.near));

  const Socket socket;
  must(choose(socket, RDS_TRANS_TCP), "choose");
  see("choose_twice", choose(socket, RDS_TRANS_TCP));
  socket.bind(Address("0.0.0.0"));
  see("kept_after_bad_address", socket.get(SOL_RDS, SO_RDS_TRANSPORT));
  socket.bind(net.near.with_port(1));
  see("forgotten_after_bad_port", socket.get(SOL_RDS, SO_RDS_TRANSPORT));

  const Socket holder(net.near, 4000);
  const Socket rival;
  must(choose(rival, RDS_TRANS_TCP), "choose");
  see("one_port_space", rival.bind(net.near));
  see("forgotten_after_port_in_use", rival.get(SOL_RDS, SO_RDS_TRANSPORT));
  must(choose(rival, RDS_TRANS_TCP), "choose");
  must(rival.bind(net.near.with_port(4001)), "bind");
  const Socket pinger(net.near);
  must(pinger.send(rival.name(), "across"), "send");
  see("receives_from_any", rival.await().describe());
});

const Group kTos("tos", [] {
  const auto set = [](const Socket& socket, std::uint8_t tos) {
    return socket.ioctl(SIOCRDSSETTOS, &tos);
  };
  const auto get = [](const Socket& socket) {
    std::uint8_t tos = 99;
    const long result = socket.ioctl(SIOCRDSGETTOS, &tos);
    return result < 0 ? result : tos;
  };
  see("get_unbound", get(Socket()));
  see("set_unbound", set(Socket(), 5));
  const Socket socket(net.near);
  see("set_0", set(socket, 0));
  see("set", set(socket, 37));
  see("get", get(socket));
  see("set_again", set(socket, 38));
  see("set_null", Socket(net.near).ioctl(SIOCRDSSETTOS, nullptr));
  see("get_null", socket.ioctl(SIOCRDSGETTOS, nullptr));
  const Socket used(net.near);
  used.flush(net.far);
  see("set_after_send", set(used, 5));
  const Socket chosen;
  must(chosen.set(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_TCP), "choose");
  see("set_unbound_with_transport", set(chosen, 5));
  std::uint8_t bytes[2] = {9, 9};
  must(used.ioctl(SIOCRDSGETTOS, bytes), "ioctl");
  see("get_leaves_the_next_byte", bytes[1]);
});

const Group kIoctl("ioctl", [] {
  const Socket socket(net.near);
  int value = 0;
  see("fionread", socket.ioctl(FIONREAD, &value));
  see("siocoutq", socket.ioctl(SIOCOUTQ, &value));
  see("next_private", socket.ioctl(SIOCPROTOPRIVATE + 2, &value));
  value = 1;
  see("fionbio", socket.ioctl(FIONBIO, &value));
  see("fionbio_receive", socket.receive({}).result);
  see_whether("fionbio_shows_in_fcntl", (rds_fcntl(socket.fd, F_GETFL) & O_NONBLOCK) != 0);
  value = 0;
  must(socket.ioctl(FIONBIO, &value), "FIONBIO");
  must(socket.set(SOL_SOCKET, SO_RCVTIMEO, timeval{0, 1000}), "SO_RCVTIMEO");
  see("fionbio_off_receive", socket.receive({}).result);
  see("fionbio_null", socket.ioctl(FIONBIO, nullptr));
  see("fioclex", socket.ioctl(FIOCLEX, nullptr));
  see("fioclex_shows_in_fcntl", outcome(rds_fcntl(socket.fd, F_GETFD)));
  see("fcntl_nonblock", outcome(rds_fcntl(socket.fd, F_SETFL, O_NONBLOCK)));
  see("fcntl_nonblock_receive", socket.receive({}).result);
  must(outcome(rds_fcntl(socket.fd, F_SETFL, 0)), "F_SETFL");
  see("fcntl_block_receive", socket.receive({}).result);
  see("fcntl_unknown", outcome(rds_fcntl(socket.fd, 9999)));
});

void observe_timeout_option(const std::string& name, int option) {
  const Socket socket;
  const auto stored = [&] {
    timeval time{9, 9};
    socklen_t size = sizeof time;
    must(outcome(rds_getsockopt(socket.fd, SOL_SOCKET, option, &time, &size)), "getsockopt");
    return text_of(time.tv_sec) + " s " + text_of(time.tv_usec) + " us";
  };
  see(name + "_default", stored());
  must(socket.set(SOL_SOCKET, option, timeval{2, 500'000}), "timeout");
  see(name + "_set", stored());
  see(name + "_short", socket.set(SOL_SOCKET, option, timeval{}, 8));
  see(name + "_microseconds_out_of_range", socket.set(SOL_SOCKET, option, timeval{0, 1'000'000}));
  see(name + "_negative", socket.set(SOL_SOCKET, option, timeval{-1, 0}));
  see(name + "_negative_reads", stored());
}

const Group kGeneric("generic", [] {
  const Socket socket;
  see("type", socket.get(SOL_SOCKET, SO_TYPE));
  see("domain", socket.get(SOL_SOCKET, SO_DOMAIN));
  see("protocol", socket.get(SOL_SOCKET, SO_PROTOCOL));
  see("error", socket.get(SOL_SOCKET, SO_ERROR));
  see("acceptconn", socket.get(SOL_SOCKET, SO_ACCEPTCONN));
  see("sndlowat", socket.get(SOL_SOCKET, SO_SNDLOWAT));
  see("rcvlowat", socket.get(SOL_SOCKET, SO_RCVLOWAT));
  see("get_unknown", socket.get(SOL_SOCKET, 9999));
  see("set_unknown", socket.set(SOL_SOCKET, 9999, 1));
  see("set_type", socket.set(SOL_SOCKET, SO_TYPE, 1));
  see("set_error", socket.set(SOL_SOCKET, SO_ERROR, 1));
  see("set_sndlowat", socket.set(SOL_SOCKET, SO_SNDLOWAT, 1));
  see("set_length_3", socket.set(SOL_SOCKET, SO_REUSEADDR, 1, 3));
  see("set_null", outcome(rds_setsockopt(socket.fd, SOL_SOCKET, SO_SNDBUF, nullptr, 4)));
  see("get_length_2", get_sized(socket, SOL_SOCKET, SO_TYPE, 2));
  see("get_length_8", get_sized(socket, SOL_SOCKET, SO_TYPE, 8));
  see("get_negative_length", get_sized(socket, SOL_SOCKET, SO_TYPE, -1));
  see("reuseaddr_default", socket.get(SOL_SOCKET, SO_REUSEADDR));
  see("reuseaddr", set_and_get(SOL_SOCKET, SO_REUSEADDR, 5));
  see("reuseport", set_and_get(SOL_SOCKET, SO_REUSEPORT, 1));
  see("keepalive", set_and_get(SOL_SOCKET, SO_KEEPALIVE, 1));
  see("broadcast", set_and_get(SOL_SOCKET, SO_BROADCAST, 1));
  see("dontroute", set_and_get(SOL_SOCKET, SO_DONTROUTE, 1));
  see("oobinline", set_and_get(SOL_SOCKET, SO_OOBINLINE, 1));
  see("priority", set_and_get(SOL_SOCKET, SO_PRIORITY, 3));
  see("set_rcvlowat", set_and_get(SOL_SOCKET, SO_RCVLOWAT, 100));
  observe_timeout_option("rcvtimeo", SO_RCVTIMEO);
  observe_timeout_option("sndtimeo", SO_SNDTIMEO);

  const auto stored_linger = [&] {
    linger value{9, 9};
    socklen_t size = sizeof value;
    must(outcome(rds_getsockopt(socket.fd, SOL_SOCKET, SO_LINGER, &value, &size)), "SO_LINGER");
    return text_of(value.l_onoff) + " " + text_of(value.l_linger);
  };
  see("linger_default", stored_linger());
  must(socket.set(SOL_SOCKET, SO_LINGER, linger{5, 3}), "SO_LINGER");
  see("linger", stored_linger());
  see("linger_short", socket.set(SOL_SOCKET, SO_LINGER, 1));
});

void observe_buffer_option(const std::string& name, int option) {
  see(name + "_default", Socket().get(SOL_SOCKET, option));
  see(name + "_is_doubled", set_and_get(SOL_SOCKET, option, 10'000));
  see(name + "_minimum", set_and_get(SOL_SOCKET, option, 0));
  see(name + "_maximum", set_and_get(SOL_SOCKET, option, 1 << 30));
  see(name + "_negative", set_and_get(SOL_SOCKET, option, -1));
}

const Group kBufferOptions("buffer", [] {
  observe_buffer_option("send", SO_SNDBUF);
  observe_buffer_option("receive", SO_RCVBUF);
  const Socket socket;
  see("force_get", socket.get(SOL_SOCKET, SO_SNDBUFFORCE));
  // Capabilities belong to a thread.
  std::jthread([&] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    const __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
    syscall(SYS_capset, &header, none);
    see("force_send_without_privilege", socket.set(SOL_SOCKET, SO_SNDBUFFORCE, 8 << 20));
    see("force_receive_without_privilege", socket.set(SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20));
  }).join();
});

void observe_forced_buffers() {
  const Socket socket;
  see("force_send", socket.set(SOL_SOCKET, SO_SNDBUFFORCE, 8 << 20));
  see("force_send_reads", socket.get(SOL_SOCKET, SO_SNDBUF));
  see("force_receive", socket.set(SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20));
  see("force_receive_reads", socket.get(SOL_SOCKET, SO_RCVBUF));
  must(socket.set(SOL_SOCKET, SO_SNDBUFFORCE, -1), "force");
  see("force_negative_reads", socket.get(SOL_SOCKET, SO_SNDBUF));
}
const Group kForcedBuffers("buffer_privileged", observe_forced_buffers, "privileged");

}  // namespace
}  // namespace conformance
