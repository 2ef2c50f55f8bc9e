#include <numeric>

#include "tests/cpp/fixture.hpp"

namespace rds::test {
namespace {

using CppSocket = TwoSockets;

TEST_F(CppSocket, CarriesTheLargestMessageByDefault) {
  std::vector<std::uint32_t> words(kMaxMessage / 4);
  std::iota(words.begin(), words.end(), 0);
  alice.send(kBob, words);
  const Message message = bob.receive();
  EXPECT_EQ(message.from, kAlice);
  ASSERT_EQ(message.data.size(), kMaxMessage);
  EXPECT_EQ(std::memcmp(message.data.data(), words.data(), kMaxMessage), 0);
  words.push_back(0);
  EXPECT_EQ(thrown([&] { alice.send(kBob, words); }), EMSGSIZE);
}

TEST_F(CppSocket, AMessageOwnsItsBytes) {
  alice.send(kBob, "one");
  alice.send(kBob, "two");
  std::vector<Message> kept;
  for (int i = 0; i < 2; ++i) {
    const Message message = bob.receive();
    kept.push_back(message);
  }
  EXPECT_EQ(kept[0].text(), "one");
  EXPECT_EQ(kept[1].text(), "two");
}

TEST_F(CppSocket, AnEmptyDatagramIsADatagram) {
  alice.send(kBob, "");
  const Message message = bob.receive();
  EXPECT_TRUE(message.is_datagram());
  EXPECT_EQ(message.full_size, 0);
}

TEST_F(CppSocket, PeeksAndTruncates) {
  alice.send(kBob, "abcdef");
  EXPECT_EQ(bob.receive(Buffer(), {.peek = true}).full_size, 6);
  EXPECT_EQ(bob.receive({.peek = true}).text(), "abcdef");
  char small[4];
  const Message message = bob.receive(small);
  EXPECT_EQ(message.text(), "abcd");
  EXPECT_TRUE(message.truncated());
  EXPECT_EQ(thrown([&] { bob.receive({.wait = false}); }), EAGAIN);
}

TEST_F(CppSocket, SpeaksIpv6AndPicksPorts) {
  Socket first = open({"fd00::1", 0});
  Socket second = open({"fd00::2", 0});
  EXPECT_GE(first.address().port(), 2);
  first.send(second.address(), "six");
  EXPECT_EQ(second.receive().from, first.address());
}

TEST_F(CppSocket, SendsToTheConnectedAddress) {
  EXPECT_EQ(thrown([&] { alice.send("nowhere"); }), ENOTCONN);
  alice.connect(kBob);
  EXPECT_EQ(alice.peer(), kBob);
  alice.send("default");
  EXPECT_EQ(bob.receive().text(), "default");
}

TEST_F(CppSocket, AnExceptionHasTheCodeAndTheWords) {
  try {
    const Socket twin(kAlice);
    FAIL() << "bound twice";
  } catch (const std::system_error& error) {
    EXPECT_EQ(error.code(), std::errc::address_in_use);
    EXPECT_NE(std::string(error.what()).find("4000"), std::string::npos) << error.what();
  }
}

TEST_F(CppSocket, AnErrorCodeIsSetAndCleared) {
  std::error_code error;
  EXPECT_FALSE(bob.receive({.wait = false}, error).is_datagram());
  EXPECT_EQ(error, std::errc::resource_unavailable_try_again);
  EXPECT_NE(last_error(), "");
  alice.send(kBob, "x", {}, error);
  EXPECT_FALSE(error);
}

TEST_F(CppSocket, TheLastOwnerClosesIt) {
  {
    const Socket moved = std::move(alice);
    EXPECT_EQ(moved.address(), kAlice);
  }
  alice = open(kAlice);
  alice.close();
  EXPECT_EQ(alice.fd(), -1);
  EXPECT_EQ(thrown([&] { alice.send(kBob, "x"); }), EBADF);
  EXPECT_EQ(thrown([&] { alice.wait_readable(0ms); }), EBADF);
  EXPECT_EQ(open(kAlice).address(), kAlice);
}

TEST_F(CppSocket, BatchesKeepTheirOrder) {
  std::vector<std::string> texts(150);
  std::vector<Outgoing> batch;
  batch.reserve(texts.size());
  for (std::string& text : texts) batch.push_back({kBob, text = std::to_string(batch.size())});
  alice.send_many(batch);

  std::vector<std::string> received;
  std::vector<Message> messages(100);
  std::vector<char> buffer(messages.size() * 8);
  while (received.size() < texts.size()) {
    for (const Message& message : bob.receive_many(buffer, messages)) {
      EXPECT_EQ(message.from, kAlice);
      received.emplace_back(message.text());
    }
  }
  EXPECT_EQ(received, texts);
  std::error_code error;
  EXPECT_TRUE(bob.receive_many(buffer, messages, false, error).empty());
  EXPECT_EQ(error.value(), EAGAIN);
}

TEST_F(CppSocket, ABatchKeepsItsTemporariesAndBorrowsTheRest) {
  std::string borrowed = "before";
  std::vector<Outgoing> batch;
  {
    std::vector<Outgoing> first{{kBob, borrowed}, {kBob, std::array{'a', 'b'}}};
    for (const int size : {3, 100}) first.push_back({kBob, std::string(size, 'x')});
    batch = first;
  }
  borrowed.replace(0, 6, "after!");
  alice.send_many(batch);
  EXPECT_EQ(bob.receive().text(), "after!");
  EXPECT_EQ(bob.receive().text(), "ab");
  EXPECT_EQ(bob.receive().text(), "xxx");
  EXPECT_EQ(bob.receive().text(), std::string(100, 'x'));
}

// It wipes its text as it ends, so that a pointer to that shows without a sanitizer.
struct Encoded {
  ~Encoded() { std::fill(text.begin(), text.end(), '?'); }
  operator Bytes() const { return text; }
  std::string text;
};
struct Immovable {
  Immovable() = default;
  Immovable(Immovable&&) = delete;
};
struct ImmovableEncoded : Encoded {
  Immovable pin{};
};
struct ImmovableView : std::string_view {
  Immovable pin{};
};
struct InlineText {
  const char* data() const { return text; }
  std::size_t size() const { return sizeof text; }
  char text[2];
};

TEST_F(CppSocket, ABatchKeepsTemporariesOfAProgramsOwnTypes) {
  std::string borrowed = "before";
  std::vector<Outgoing> batch;
  batch.push_back({kBob, Encoded{"moved"}});
  batch.push_back({kBob, ImmovableEncoded{{"copied"}}});
  batch.push_back({kBob, ImmovableView{borrowed}});
  batch.push_back({kBob, InlineText{{'a', 'b'}}});
  borrowed.replace(0, 6, "after!");
  alice.send_many(batch);
  for (const char* text : {"moved", "copied", "after!", "ab"})
    EXPECT_EQ(bob.receive().text(), text);
}

TEST_F(CppSocket, AWriteRefusesBytesWithinATemporary) {
  InlineText lasting{};
  EXPECT_EQ((Write{Cookie(), lasting}.data.data), lasting.text);
  EXPECT_EQ(thrown([] { return Write{Cookie(), InlineText()}; }), EINVAL);
}

TEST_F(CppSocket, ACrashedSocketDoesNotBlameItsNode) {
  ASSERT_EQ(rds_test_crash_socket("10.0.0.2", kBob.port()), 0);
  EXPECT_EQ(thrown([&] { bob.receive(); }), EHOSTDOWN);
  EXPECT_TRUE(last_error().starts_with("the socket on 10.0.0.2:4001 has crashed")) << last_error();
}

TEST_F(CppSocket, GathersPartsIntoOneMessage) {
  std::string body = "body";
  alice.send(kBob, {body.data(), 2});
  EXPECT_EQ(bob.receive().text(), "bo");
  alice.send(kBob, {"head ", body, std::to_string(7), {body.data(), 1}});
  EXPECT_EQ(bob.receive().text(), "head body7b");
  alice.send(kBob, std::vector<iovec>{{body.data() + 2, 2}, {body.data(), 2}});
  EXPECT_EQ(bob.receive().text(), "dybo");
  alice.send(kBob, std::array<std::string_view, 2>{"a", "b"});
  EXPECT_EQ(bob.receive().text(), "ab");
  alice.send(kBob, std::vector<std::string>(1024, "x"));
  EXPECT_EQ(bob.receive().text(), std::string(1024, 'x'));
  alice.send(kBob, std::vector<Bytes>());
  EXPECT_EQ(bob.receive().full_size, 0);
  std::error_code error;
  alice.send(kBob, std::vector<std::string>(1025, "x"), error);
  EXPECT_EQ(error, std::errc::message_size);
}

TEST_F(CppSocket, ABatchStopsAtItsFirstFailure) {
  const Outgoing batch[] = {{kBob, "sent"}, {{"224.0.0.1", 1}, "multicast"}, {kBob, "not sent"}};
  std::error_code error;
  EXPECT_EQ(alice.send_many(batch, true, error), 1);
  EXPECT_EQ(error.value(), EINVAL);
  char buffer[2];
  Message message;
  ASSERT_EQ(bob.receive_many(buffer, {&message, 1}).size(), 1);
  EXPECT_EQ(message.full_size, 4);
}

TEST_F(CppSocket, WaitsAreBounded) {
  EXPECT_FALSE(bob.wait_readable(1ms));
  EXPECT_FALSE(bob.wait_readable(-1ms));
  bob.set_receive_timeout(1ms);
  EXPECT_EQ(thrown([&] { bob.receive(); }), ETIMEDOUT);
  bob.set_nonblocking();
  EXPECT_EQ(thrown([&] { bob.receive(); }), EAGAIN);
  alice.send(kBob, "x");
  EXPECT_TRUE(bob.wait_readable(60s));
}

TEST_F(CppSocket, CancelFreesTheSendBuffer) {
  hold();
  alice.set_send_buffer(8192);
  EXPECT_EQ(alice.send_buffer(), 8192);
  const std::string half(4096, 'x');
  alice.send(kBob, half);
  alice.send(kBob, half);
  EXPECT_EQ(alice.unacknowledged(kBob).bytes, 8192);
  EXPECT_EQ(alice.unacknowledged(kBob).messages, 2);
  EXPECT_FALSE(alice.wait_writable(0ms));
  EXPECT_EQ(thrown([&] { alice.send(kBob, "x", {.wait = false}); }), EAGAIN);
  alice.set_send_timeout(1ms);
  EXPECT_EQ(thrown([&] { alice.send(kBob, "x"); }), ETIMEDOUT);

  alice.cancel(kBob);
  EXPECT_EQ(alice.unacknowledged(kBob).bytes, 0);
  EXPECT_TRUE(alice.wait_writable(60s));
}

TEST_F(CppSocket, OnePeerHoldsOnlyItsShare) {
  hold();
  Socket carol = open({"10.0.0.3", 4000});
  alice.set_peer_send_buffer(100);
  alice.send(kBob, std::string(100, 'x'));
  EXPECT_EQ(thrown([&] { alice.send(kBob, "x", {.wait = false}); }), ENOBUFS);
  alice.send(carol.address(), "free", {.wait = false});
  EXPECT_EQ(carol.receive().text(), "free");
}

TEST_F(CppSocket, AHugeBufferIsTheLargestAllowed) {
  bob.set_receive_buffer(std::size_t{1} << 32);
  EXPECT_EQ(bob.receive_buffer(), 64 << 20);
}

TEST_F(CppSocket, SetsTheLingerTime) {
  alice.set_linger(3s);
  linger value{};
  socklen_t size = sizeof value;
  ASSERT_EQ(rds_getsockopt(alice.fd(), SOL_SOCKET, SO_LINGER, &value, &size), 0);
  EXPECT_EQ(value.l_onoff, 1);
  EXPECT_EQ(value.l_linger, 3);

  const auto milliseconds_after = [&](auto limit) {
    alice.set_linger(limit);
    int milliseconds = 0;
    size = sizeof milliseconds;
    EXPECT_EQ(rds_getsockopt(alice.fd(), SOL_RDS, RDS_LINGER, &milliseconds, &size), 0);
    return milliseconds;
  };
  EXPECT_EQ(milliseconds_after(100ms), 100);
  EXPECT_EQ(milliseconds_after(1us), 1);
  EXPECT_EQ(milliseconds_after(1.5s), 1500);
  EXPECT_GT(milliseconds_after(std::chrono::hours::max()), 86'400'000);
}

TEST_F(CppSocket, ChoosesTransportAndTos) {
  EXPECT_EQ(alice.transport(), Transport::kLoop);
  Socket socket = open(kAlice.with_port(0), Transport::kRdma);
  EXPECT_EQ(socket.transport(), Transport::kRdma);
  socket.set_tos(37);
  EXPECT_EQ(socket.tos(), 37);
  EXPECT_EQ(thrown([&] { socket.set_tos(1); }), EINVAL);
}

TEST_F(CppSocket, ReadsTheInformationOptions) {
  EXPECT_TRUE(info<rds_info_link>(RDS_INFO_LINKS).empty());
  alice.send(kBob, "x");
  bob.receive();
  EXPECT_EQ(counters().at("recv_delivered"), 1);
  const auto nodes = info<rds_info_node>(RDS_INFO_NODES);
  ASSERT_EQ(nodes.size(), 2);
  const auto [first, second] =
      std::minmax({Address(nodes[0].address).host(), Address(nodes[1].address).host()});
  EXPECT_EQ(first + " " + second, "10.0.0.1 10.0.0.2");
  EXPECT_EQ(thrown([] { info<rds_info_link>(10002); }), ENOPROTOOPT);
}

}  // namespace
}  // namespace rds::test
