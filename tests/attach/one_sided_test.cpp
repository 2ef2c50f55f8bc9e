// What peers do to the region of an owner that is attached, and so works on a copy.
#include <cstdlib>

#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

// The loop transport carries the transfers out in the host, which is another process. The lab gives
// two addresses of a real device instead.
class AttachedOwner : public Processes {
 protected:
  static Address address_in(const char* variable, const Address& otherwise) {
    const char* text = std::getenv(variable);
    return text != nullptr ? Address::parse(text).value() : otherwise;
  }

  void SetUp() override {
    set_setting("RDS_TRANSPORT", owner_name_.address == a_ ? "loop" : "rdma");
    host_.emplace(owner_name_.address);
    for (const auto& [socket, name] :
         {std::pair(&owner_, owner_name_), std::pair(&peer_, peer_name_)}) {
      const int transport = RDS_TRANS_IB;
      ASSERT_EQ(rds_setsockopt(socket->emplace().fd(), SOL_RDS, SO_RDS_TRANSPORT, &transport,
                               sizeof transport),
                0);
      ASSERT_EQ((*socket)->bind(name), 0) << rds_last_error();
    }
  }

  static std::uint64_t number_of(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  }

  void share(void* memory, std::size_t size, std::uint64_t flags = 0) {
    const rds_get_mr_args arguments{{number_of(memory), size}, number_of(&cookie_), flags};
    ASSERT_EQ(rds_setsockopt(owner_->fd(), SOL_RDS, RDS_GET_MR, &arguments, sizeof arguments), 0)
        << rds_last_error();
  }

  // Returns once the operation has been carried out. The owner makes no call meanwhile.
  void operate(int type, const auto& arguments, std::string text) {
    SocketAddress to = owner_name_.to_sockaddr();
    iovec piece{text.data(), text.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof arguments)> control{};
    *reinterpret_cast<cmsghdr*>(control.data()) = {CMSG_LEN(sizeof arguments), SOL_RDS, type};
    std::memcpy(&control[CMSG_LEN(0)], &arguments, sizeof arguments);
    msghdr message{&to, sizeof(sockaddr_in), &piece, 1, control.data(), control.size()};
    ASSERT_GE(rds_sendmsg(peer_->fd(), &message, 0), 0) << rds_last_error();
    ASSERT_EQ(rds_recvmsg(peer_->fd(), &message, 0), 0) << rds_last_error();
    rds_rdma_notify notice{};
    std::memcpy(&notice, &control[CMSG_LEN(0)], sizeof notice);
    ASSERT_EQ(notice.status, RDS_RDMA_SUCCESS);
  }

  // With no text the transfer is silent.
  void transfer(std::uint64_t offset, std::string& bytes, std::uint64_t flags,
                const std::string& text) {
    const rds_iovec local{number_of(bytes.data()), bytes.size()};
    flags |= RDS_RDMA_NOTIFY_ME | (text.empty() ? RDS_RDMA_SILENT : 0);
    operate(RDS_CMSG_RDMA_ARGS,
            rds_rdma_args{cookie_, {offset, bytes.size()}, number_of(&local), 1, flags}, text);
  }
  void write(std::uint64_t offset, std::string bytes, const std::string& text) {
    transfer(offset, bytes, RDS_RDMA_READWRITE, text);
  }
  std::string read(std::size_t size, const std::string& text) {
    std::string bytes(size, '?');
    transfer(0, bytes, RDS_RDMA_FENCE, text);
    return bytes;
  }
  std::uint64_t add(std::uint64_t amount, const std::string& text) {
    std::uint64_t old = 0;
    rds_atomic_args arguments{cookie_, number_of(&old), 0};
    arguments.fadd.add = amount;
    arguments.flags = RDS_RDMA_NOTIFY_ME | RDS_RDMA_FENCE;
    operate(RDS_CMSG_ATOMIC_FADD, arguments, text);
    return old;
  }

  void owner_sends() {
    ASSERT_EQ(owner_->send(peer_name_, "go on"), 0);
    ASSERT_EQ(peer_->receive(), "go on");
  }
  void owner_hears_from_peer() { ASSERT_TRUE(reaches(*peer_, *owner_)); }

  const Endpoint owner_name_{address_in("OWNER_ADDRESS", a_), 4000};
  const Endpoint peer_name_{address_in("PEER_ADDRESS", a_), 4001};
  std::optional<HostProcess> host_;
  std::optional<TestSocket> owner_;
  std::optional<TestSocket> peer_;
  std::uint64_t cookie_ = 0;
};

TEST_F(AttachedOwner, SeesAnAtomicWithItsMessage) {
  std::array<std::uint64_t, 2> words{255, 7};
  share(words.data(), sizeof words);
  words[1] = 8;
  EXPECT_EQ(add(1, "added"), 255);
  EXPECT_EQ(owner_->receive(), "added");
  EXPECT_EQ(words, (std::array<std::uint64_t, 2>{256, 8}));

  words[0] = 1000;
  owner_hears_from_peer();
  EXPECT_EQ(words[0], 1000);
  owner_sends();
  EXPECT_EQ(add(5, "again"), 1000);
  EXPECT_EQ(owner_->receive(), "again");
  EXPECT_EQ(words[0], 1005);
}

TEST_F(AttachedOwner, SeesTheSameBytesAgainAfterItHasClearedThem) {
  std::string memory(300, '.');
  share(&memory[3], 290);
  for (const char* text : {"written", "written", "", ""}) {
    write(50, std::string(150, 'w'), text);
    if (*text == '\0') {
      owner_hears_from_peer();
    } else {
      EXPECT_EQ(owner_->receive(), text);
    }
    EXPECT_EQ(memory, std::string(53, '.') + std::string(150, 'w') + std::string(97, '.'));
    std::ranges::fill(memory, '.');
  }
}

TEST_F(AttachedOwner, KeepsItsOwnStoresBesideAWriteAndThroughARead) {
  std::string memory = "........";
  share(memory.data(), memory.size());
  write(0, "abcdefgh", "first");
  EXPECT_EQ(owner_->receive(), "first");
  std::ranges::fill(memory, '0');
  write(2, "cd", "second");
  EXPECT_EQ(owner_->receive(MSG_PEEK), "second");
  EXPECT_EQ(memory, "00cd0000");
  memory[2] = '1';
  EXPECT_EQ(owner_->receive(), "second");
  read(8, "read");
  EXPECT_EQ(owner_->receive(), "read");
  EXPECT_EQ(memory, "001d0000");
  owner_sends();
  EXPECT_EQ(read(8, ""), "001d0000");
}

TEST_F(AttachedOwner, LosesNoWriteBySendingOrFreeingBeforeItReceives) {
  std::string memory = "abcd";
  share(memory.data(), memory.size());
  std::ranges::fill(memory, '0');
  write(1, "bX", "written");
  owner_sends();
  EXPECT_EQ(owner_->receive(), "written");
  EXPECT_EQ(memory, "0bX0");
  EXPECT_EQ(read(4, ""), "0bX0");

  write(0, "last", "");
  const rds_free_mr_args freed{cookie_, 0};
  ASSERT_EQ(rds_setsockopt(owner_->fd(), SOL_RDS, RDS_FREE_MR, &freed, sizeof freed), 0);
  EXPECT_EQ(memory, "last");
}

TEST_F(AttachedOwner, SeesASilentWriteToARegionForOneUseAfterItsHostHasGone) {
  std::string memory = "....";
  share(memory.data(), memory.size(), RDS_RDMA_USE_ONCE);
  write(0, "kept", "");
  host_->kill();
  owner_hears_from_peer();
  EXPECT_EQ(memory, "kept");
}

}  // namespace
}  // namespace librds::testing
