// Who may attach, and whom a client trusts as its host.
#include <grp.h>
#include <sys/prctl.h>

#include <csignal>

#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

// Numbers that need no entry in the system's databases.
constexpr uid_t kHostUser = 61001;
constexpr uid_t kOtherUser = 61002;
constexpr gid_t kGroup = 61100;

struct Identity {
  uid_t user;
  bool is_in_group = false;
  bool names_group = false;
};

bool become(const Identity& identity) {
  if (identity.names_group) set_setting("RDS_ATTACH_GROUP", std::to_string(kGroup));
  return ::setgroups(identity.is_in_group ? 1 : 0, &kGroup) == 0 && ::setgid(identity.user) == 0 &&
         ::setuid(identity.user) == 0 && ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

class Users : public Processes {
 protected:
  void SetUp() override {
    if (!Process([](const Line&) { ::_exit(become({kHostUser}) ? 0 : 1); }).succeeds()) {
      GTEST_SKIP() << "only root can act as several users";
    }
  }

  // The errno of the client's bind.
  int attach(const Identity& host, const Identity& client, std::string_view words = "") const {
    const HostProcess hosting(a_, [&] { become(host); });
    Process binding([&](const Line& test) {
      become(client);
      const TestSocket socket;
      const int code = socket.bind({a_, 4000});
      EXPECT_TRUE(code == 0 ? reaches(socket, socket) : last_error_has(words));
      test.tell(code);
    });
    const auto code = static_cast<int>(binding.hear());
    EXPECT_TRUE(binding.succeeds());
    return code;
  }
};

TEST_F(Users, TheHostsOwnUserMayAttach) { EXPECT_EQ(attach({kHostUser}, {kHostUser}), 0); }

TEST_F(Users, AnotherUserIsRefused) {
  EXPECT_EQ(attach({0}, {kOtherUser}, "RDS_ATTACH_GROUP may attach"), EACCES);
  EXPECT_EQ(attach({0, false, true}, {kOtherUser}, "RDS_ATTACH_GROUP may attach"), EACCES);
  EXPECT_EQ(attach({0}, {kOtherUser}, "give both processes that setting"), EACCES);
  // The group is the host's to name.
  EXPECT_EQ(attach({kHostUser, true}, {kOtherUser, true, true}, "hosted by user 61001"), EACCES);
}

TEST_F(Users, TheNamedGroupMayAttach) {
  EXPECT_EQ(attach({0, false, true}, {kOtherUser, true}), 0);
  EXPECT_EQ(attach({kHostUser, true, true}, {kOtherUser, true, true}), 0);
}

TEST_F(Users, AClientRefusesAHostThatItHasNoReasonToTrust) {
  EXPECT_EQ(attach({kHostUser, true, true}, {kOtherUser, true}, "belongs to user 61001"), EACCES);
  EXPECT_EQ(attach({kHostUser, false, true}, {kOtherUser, true, true}, "to trust it"), EACCES);
  EXPECT_EQ(attach({kHostUser}, {kOtherUser}, "RDS_ATTACH_GROUP in both processes"), EACCES);
  EXPECT_EQ(attach({kHostUser}, {0}, "belongs to user 61001"), EACCES);
}

TEST_F(Users, AWorkerThatDropsRootKeepsItsInheritedSocket) {
  Process server([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    const Process worker([&](const Line& parent) {
      ASSERT_TRUE(become({kOtherUser}));
      ::prctl(PR_SET_PDEATHSIG, 0);
      EXPECT_TRUE(reaches(socket, socket));
      EXPECT_EQ(TestSocket().bind({a_, 4001}), EACCES);
      parent.tell();
      test.hear();
      EXPECT_TRUE(reaches(socket, socket));
      test.tell(HasFailure() ? 1 : 0);
    });
    worker.hear();
    std::_Exit(0);
  });
  EXPECT_TRUE(server.succeeds());
  server.tell();
  EXPECT_EQ(server.hear(), 0);
}

TEST_F(Users, AServerThatHasDroppedRootOutlivesItsHost) {
  set_setting("RDS_HOST", "never");
  HostProcess host(a_);
  Process server([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    ASSERT_TRUE(become({kOtherUser}));
    test.tell();
    EXPECT_EQ(socket.receive(), "after");
  });
  server.hear();
  host.kill();
  const HostProcess next_host(a_);
  EXPECT_EQ(TestSocket({a_, 0}).send({a_, 4000}, "after"), 0);
  EXPECT_TRUE(server.succeeds());
}

TEST_F(Users, AGroupThatDoesNotExistIsAnError) {
  Process client([&](const Line&) {
    set_setting("RDS_ATTACH_GROUP", "no such group");
    EXPECT_EQ(TestSocket().bind({a_, 4000}), EINVAL);
    EXPECT_TRUE(last_error_has("RDS_ATTACH_GROUP='no such group'"));
  });
  EXPECT_TRUE(client.succeeds());
}

}  // namespace
}  // namespace librds::testing
