// TLS inside a program: what it loads, and how it gets on with the program's own OpenSSL.
#include <sys/resource.h>

#include <list>

#include "tests/tcp/system.hpp"
#include "tests/tls/key_folder.hpp"

namespace librds::tcp {
namespace {

class TlsProgram : public TcpSystem {
 protected:
  void use_key() { set("RDS_TLS_PSK_FILE", files_.write("key", KeyFolder::key('a'))); }

  // The sender runs the body and exits, and only then is the receiver asked what has come.
  void expect_last_words(const Texts& words, const std::function<void()>& body) {
    use_key();
    SharedCount step;
    Child receiver([&] {
      RdsSocket socket(host(2));
      step.add();
      ASSERT_TRUE(step.reaches(2));
      for (const std::string& word : words) EXPECT_EQ(socket.receive(), word);
    });
    ASSERT_TRUE(step.reaches(1));
    run_alone(body);
    step.add();
    EXPECT_TRUE(receiver.succeeds());
  }

  KeyFolder files_;
};

INSTANTIATE_TEST_SUITE_P(Io, TlsProgram, testing::Values("auto"),
                         [](const auto& info) { return std::string(info.param); });

bool has_loaded_openssl() {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find("/libcrypto.so") != std::string::npos;
}

void use_own_openssl() {
  void* context = call_openssl<void*>("SSL_CTX_new", call_openssl<void*>("TLS_method"));
  ASSERT_NE(context, nullptr);
  call_openssl("SSL_CTX_free", context);
}

TEST_P(TlsProgram, LoadsOpensslOnlyForTls) {
  for (const bool uses_tls : {false, true}) {
    if (uses_tls) use_key();
    run_pair([&](RdsSocket& socket, const rds::Address& peer) {
      Exchange{.count = 10}.run(socket, peer);
      EXPECT_EQ(has_loaded_openssl(), uses_tls);
    });
  }
}

TEST_P(TlsProgram, ShakesHandsAndTalksOverIpv6InBothModes) {
  if (::access("/proc/net/if_inet6", F_OK) != 0) GTEST_SKIP() << "this kernel has no IPv6";
  files_.make_authority("ca");
  files_.make_certificate("both", "fd00::1,IP:fd00::2,IP:fe80::1,IP:fe80::2");
  const auto talk = [&](const char* identity) {
    for (const auto& [prefix, zone] : {std::pair("fd00::", ""), {"fe80::", "%lo"}}) {
      pair_ = {rds::Address(prefix + std::string("1") + zone, kDataPort),
               rds::Address(prefix + std::string("2") + zone, kDataPort)};
      run_pair([&](RdsSocket& socket, const rds::Address& peer) {
        Exchange{.count = 20}.run(socket, peer);
        // A link's record has no zone.
        const rds_info_link link = socket.link({peer.host().substr(0, peer.host().find('%')), 0});
        EXPECT_STREQ(link.cipher, "TLS_AES_128_GCM_SHA256");
        EXPECT_PRED_FORMAT2(testing::IsSubstring, identity, link.peer_identity);
      });
    }
  };
  run_isolated([&] {
    for (const std::string address : {"fd00::1", "fd00::2", "fe80::1", "fe80::2"}) {
      ASSERT_EQ(std::system(("ip address add " + address + "/64 dev lo nodad").c_str()), 0);
    }
    use_key();
    talk("key ");
    ::unsetenv("RDS_TLS_PSK_FILE");
    set("RDS_TLS_CERT_FILE", files_.path("both.pem"));
    set("RDS_TLS_KEY_FILE", files_.path("both.key"));
    set("RDS_TLS_CA_FILE", files_.path("ca.pem"));
    talk("CN=both");
  });
}

TEST_P(TlsProgram, ABlankKeyFileFromCodeIsRefusedToo) {
  run_alone([] {
    ASSERT_EQ(rds_set_setting("RDS_TLS_PSK_FILE", ""), 0);
    EXPECT_EQ(rds_socket(AF_RDS, SOCK_SEQPACKET, 0), -1);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "set but blank", rds_last_error());
  });
}

TEST_P(TlsProgram, KeepsItsOwnOpensslErrors) {
  use_key();
  run_pair([&](RdsSocket& socket, const rds::Address& peer) {
    ASSERT_EQ(call_openssl<void*>("BIO_new_file", "/no/such/file", "r"), nullptr);
    const auto first = call_openssl<unsigned long>("ERR_peek_error");
    const auto last = call_openssl<unsigned long>("ERR_peek_last_error");
    ASSERT_NE(first, last);
    // This thread drives the handshake and the records while it waits.
    for (int i = 0; i < 100; ++i) {
      socket.send(peer, "turn");
      ASSERT_EQ(socket.receive(), "turn");
    }
    for (const unsigned long expected : {first, last, 0UL}) {
      EXPECT_EQ(call_openssl<unsigned long>("ERR_get_error"), expected);
    }
    use_own_openssl();
  });
}

TEST_P(TlsProgram, SendsFromAnExitHandlerThatWasSetBeforeTlsBegan) {
  expect_last_words({"from the handler"}, [] {
    static const RdsSocket* socket = nullptr;
    static_cast<void>(std::atexit([] { socket->send(host(2), "from the handler"); }));
    socket = new RdsSocket(host(1));
    use_own_openssl();
  });
}

// OpenSSL cleans up between the two messages, and the first has to open the link.
TEST_P(TlsProgram, LosesNothingAtExitAfterStartingOpensslItself) {
  expect_last_words({"from main", "from the handler"}, [] {
    static const RdsSocket* socket = nullptr;
    static_cast<void>(std::atexit([] { socket->send(host(2), "from the handler"); }));
    use_own_openssl();
    socket = new RdsSocket(host(1));
    socket->send(host(2), "from main");
  });
}

TEST_P(TlsProgram, KeepsItsLinksAfterShuttingOpensslDown) {
  expect_last_words({"before", "after"}, [] {
    RdsSocket socket(host(1));
    socket.send(host(2), "before");
    ASSERT_TRUE(eventually([&] { return socket.link(host(2)).peer_kind == RDS_LINK_PEER_LIBRDS; }));
    const TcpSocket third = TcpSocket::listen(listener(3));
    call_openssl("OPENSSL_cleanup");
    socket.send(host(2), "after");
    const RdsSocket other(host(1, kDataPort + 1));
    const linger none{1, 0};
    ASSERT_EQ(rds_setsockopt(other.fd(), SOL_SOCKET, SO_LINGER, &none, sizeof none), 0);
    other.send(host(3), "needs a handshake");
    EXPECT_TRUE(eventually([&] {
      return std::strstr(socket.link(host(3)).last_error, "has shut OpenSSL down") != nullptr;
    }));
  });
}

TEST_P(TlsProgram, AForkedChildHostsAnAddressOfItsOwn) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan lets no child of a process with threads start one";
#endif
  use_key();
  set("RDS_LINGER_MS", "0");
  run_alone([] {
    RdsSocket parent(host(2));
    SharedCount parent_has_all;
    Child child([&] {
      RdsSocket socket(host(1));
      Exchange{.count = 100}.run(socket, host(2));
      EXPECT_TRUE(parent_has_all.reaches(1));
      // A leak checker would report the parent's background thread, which a child does not have.
      ::_exit(HasFailure());
    });
    Exchange{.count = 100}.run(parent, host(1));
    parent_has_all.add();
    EXPECT_TRUE(child.succeeds());
  });
}

TEST_P(TlsProgram, ServesAPeerBesideAThousandStalledHandshakes) {
  constexpr int kStalled = 1000;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, 8 * kStalled);
  if (limit.rlim_cur < 2 * kStalled) GTEST_SKIP() << "the limit on descriptors is too low";
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  use_key();
  set("RDS_HANDSHAKE_TIMEOUT_MS", "600000");
  SharedCount stalled;
  std::list<TcpSocket> strangers;
  run_pair(
      [&](RdsSocket& socket, const rds::Address& peer) {
        stalled.add();
        ASSERT_TRUE(stalled.reaches(3));
        Exchange{.count = 200}.run(socket, peer);
        EXPECT_EQ(socket.counter("limit_handshakes") + socket.counter("tcp_bad_stream"), 0U);
      },
      [&] {
        ASSERT_TRUE(stalled.reaches(2));
        for (int i = 0; i < kStalled; ++i) {
          strangers.push_back(TcpSocket::connect(host(10 + i % 100), listener(2)));
          // The start of a record that would hold a ClientHello.
          ASSERT_TRUE(strangers.back().write("\x16\x03\x01\x01\x01\x01"));
        }
        stalled.add();
      });
}

}  // namespace
}  // namespace librds::tcp
