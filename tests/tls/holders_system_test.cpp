// One socket with several holders, which differ in what they ask of TLS or can read.
#include <optional>

#include "tests/tcp/system.hpp"
#include "tests/tls/key_folder.hpp"

namespace librds::tcp {
namespace {

class TlsHolders : public TcpSystem {
 protected:
  void SetUp() override {
    TcpSystem::SetUp();
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP() << "TSan lets no child of a process with threads start one";
#endif
    set("RDS_LINGER_MS", "0");
    set("RDS_LOG", "error");
  }

  void ask_for_tls() const { ASSERT_EQ(rds_set_setting("RDS_TLS_PSK_FILE", key_.c_str()), 0); }

  // A leak checker would report the parent's background thread, which a child does not have.
  static void run_forked(const std::function<void()>& body) {
    run_alone([&] {
      body();
      ::_exit(HasFailure());
    });
  }

  KeyFolder files_;
  const std::string key_ = files_.write("key", KeyFolder::key('a'));
};

INSTANTIATE_TEST_SUITE_P(Io, TlsHolders, testing::Values("auto"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(TlsHolders, AChildThatAsksForTlsCannotSendThroughItsPlainParent) {
  run_alone([&] {
    const RdsSocket socket(host(1));
    RdsSocket receiver(host(2));
    run_forked([&] {
      ask_for_tls();
      // The first call finds the inherited mailbox, and the second asks the host.
      for (int i = 0; i < 2; ++i) {
        EXPECT_EQ(socket.try_send(host(2), "secret"), EPERM);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "RDS_TLS_* would be ignored", rds_last_error());
      }
      EXPECT_EQ(rds_close(socket.fd()), 0);
    });
    socket.send(host(2), "public");
    EXPECT_EQ(receiver.receive(), "public");
  });
}

TEST_P(TlsHolders, APlainHolderCannotBringASecureHoldersMessagesToAPlainHost) {
  SharedCount step;
  std::optional<Child> secure_host(std::in_place, [&] {
    ask_for_tls();
    const RdsSocket socket(host(1, kDataPort + 1));
    step.add();
    ::pause();
  });
  ASSERT_TRUE(step.reaches(1));
  // The secure host refuses this peer, so the message stays queued.
  Child plain_peer([&] {
    RdsSocket socket(host(2));
    step.add();
    EXPECT_EQ(socket.receive(), "public");
  });
  Child plain_holder([&] {
    const RdsSocket socket(host(1));
    run_forked([&] {
      ask_for_tls();
      socket.send(host(2), "secret");
    });
    step.add();
    char byte = 0;
    EXPECT_EQ(rds_recvfrom(socket.fd(), &byte, 1, 0, nullptr, nullptr), -1);
    EXPECT_EQ(errno, EHOSTDOWN);
  });
  ASSERT_TRUE(step.reaches(3));
  secure_host.reset();
  const Child plain_host([&] {
    const RdsSocket socket(host(1, kDataPort + 1));
    socket.send(host(2), "public");
    ::pause();
  });
  ASSERT_TRUE(plain_peer.succeeds());
  EXPECT_TRUE(plain_holder.succeeds());
}

TEST_P(TlsHolders, AChildNeedsTheKeyOnlyToHost) {
  run_alone([&] {
    ask_for_tls();
    const RdsSocket socket(host(1));
    RdsSocket receiver(host(2));
    std::filesystem::remove(key_);
    run_forked([&] {
      socket.send(host(2), "from the child");
      EXPECT_ANY_THROW(RdsSocket{host(3)});
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "key' cannot be read", rds_last_error());
    });
    EXPECT_EQ(receiver.receive(), "from the child");
  });
}

TEST_P(TlsHolders, AChildThatDropsTheSettingStillHostsWithTls) {
  set("RDS_TLS_PSK_FILE", key_);
  run_alone([&] {
    RdsSocket receiver(host(2));
    run_forked([&] {
      ::unsetenv("RDS_TLS_PSK_FILE");
      RdsSocket socket(host(1));
      socket.send(host(2, 0), "");
      EXPECT_EQ(socket.receive(), "");
      EXPECT_STREQ(socket.link(host(2)).cipher, "TLS_AES_128_GCM_SHA256");
    });
  });
}

TEST_P(TlsHolders, TlsOutlastsABulkCloseWithoutItsSettingOrDirectory) {
  set("RDS_TLS_PSK_FILE", key_);
  run_alone([&] {
    const RdsSocket receiver(host(2));
    run_forked([&] {
      std::filesystem::current_path(files_.path("."));
      ::setenv("RDS_TLS_PSK_FILE", "key", 1);
      rds_close(rds_socket(AF_RDS, SOCK_SEQPACKET, 0));
      std::filesystem::current_path("/");
      ::unsetenv("RDS_TLS_PSK_FILE");
      ::closefrom(3);
      RdsSocket socket(host(1));
      socket.send(host(2, 0), "");
      EXPECT_EQ(socket.receive(), "");
      EXPECT_STREQ(socket.link(host(2)).cipher, "TLS_AES_128_GCM_SHA256");
    });
  });
}

TEST_P(TlsHolders, ARelativePathOutlastsAChangeOfDirectoryAndAFork) {
  set("RDS_TLS_PSK_FILE", "key");
  run_alone([&] {
    std::filesystem::current_path(files_.path("."));
    rds_close(rds_socket(AF_RDS, SOCK_SEQPACKET, 0));
    std::filesystem::current_path("/");
    const RdsSocket socket(host(1));
    run_forked([] { const RdsSocket own(host(2)); });
  });
}

TEST_P(TlsHolders, AChildsOwnRelativePathStartsFromItsOwnDirectoryAndIsChecked) {
  run_alone([&] {
    ask_for_tls();
    const RdsSocket socket(host(1));
    const auto name_file = [&](const char* name) {
      std::filesystem::current_path(files_.path("."));
      ASSERT_EQ(rds_set_setting("RDS_TLS_PSK_FILE", name), 0);
    };
    run_forked([&] {
      name_file("key");
      const RdsSocket own(host(2));
    });
    run_forked([&] {
      name_file("missing");
      EXPECT_EQ(rds_socket(AF_RDS, SOCK_SEQPACKET, 0), -1);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "/missing' cannot be read", rds_last_error());
    });
  });
}

}  // namespace
}  // namespace librds::tcp
