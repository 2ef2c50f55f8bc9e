#include <rds/asio.hpp>

#include <boost/asio/bind_executor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_awaitable.hpp>

#if BOOST_ASIO_VERSION >= 101900
#include <boost/asio/bind_cancellation_slot.hpp>
#endif

#include "tests/cpp/fixture.hpp"

// A program may have a hash of its own, as it had to with version 0.1.
template <>
struct std::hash<rds::Address> {
  std::size_t operator()(const rds::Address& address) const { return address.port(); }
};

namespace rds::test {
namespace {

namespace asio = boost::asio;
using AsioResult = std::optional<boost::system::error_code>;

// Each kind of handler costs seconds to compile, so all the callbacks share this one.
struct Record {
  void operator()(boost::system::error_code error, const Message& message = {}) const {
    *result = error;
    if (text != nullptr) *text = message.text();
  }
  AsioResult* result;
  std::string* text = nullptr;
};

class CppAsio : public TwoSockets {
 protected:
  void run_until(const AsioResult& result) {
    loop.restart();
    while (!result && loop.run_one_for(60s) > 0) continue;
    ASSERT_TRUE(result);
  }

  const AsioResult kSuccess = boost::system::error_code();
  const AsioResult kAborted = boost::system::error_code(asio::error::operation_aborted);
  asio::io_context loop;
  AsioSocket socket{loop.get_executor(), std::move(alice)};
};

TEST_F(CppAsio, AHandlerRunsOnlyFromTheLoop) {
  AsioResult sent;
  AsioResult received;
  std::string text;
  socket.async_send(kBob, "ping", Record{&sent});
  EXPECT_EQ(bob.receive().text(), "ping");
  EXPECT_FALSE(sent);
  char buffer[2];
  socket.async_receive(buffer, Record{&received, &text});
  run_until(sent);
  EXPECT_EQ(sent, kSuccess);
  EXPECT_FALSE(received);
  bob.send(kAlice, "pong");
  run_until(received);
  EXPECT_EQ(text, "po");

  AsioResult refused;
  socket.async_send({"224.0.0.1", 1}, "multicast", Record{&refused});
  run_until(refused);
  EXPECT_EQ(refused.value_or(*kSuccess).value(), EINVAL);
}

TEST_F(CppAsio, SendsWaitInOrderAndHoldUpNoOtherDestination) {
  Socket carol = open({"10.0.0.3", 4000});
  int unread = congest(socket.socket(), bob);
  std::array<AsioResult, 20> to_bob;
  for (std::size_t i = 0; i < to_bob.size(); ++i) {
    socket.async_send(kBob, std::string(40, 'x') + std::to_string(i), Record{&to_bob[i]});
  }
  AsioResult to_carol;
  socket.async_send(carol.address(), "free", Record{&to_carol});
  run_until(to_carol);
  EXPECT_EQ(carol.receive().text(), "free");
  EXPECT_FALSE(to_bob.front());

  while (unread-- > 0) bob.receive();
  run_until(to_bob.back());
  for (std::size_t i = 0; i < to_bob.size(); ++i) {
    EXPECT_EQ(to_bob[i], kSuccess);
    EXPECT_EQ(bob.receive().text(), std::string(40, 'x') + std::to_string(i));
  }
  loop.restart();
  loop.run_for(60s);
  EXPECT_TRUE(loop.stopped()) << "the socket has left work in the loop";
}

TEST_F(CppAsio, OneOfTwoCongestedDestinationsDrains) {
  Socket carol = open({"10.0.0.3", 4000});
  int unread_by_bob = congest(socket.socket(), bob);
  int unread_by_carol = congest(socket.socket(), carol);
  AsioResult to_bob, to_carol;
  socket.async_send(kBob, "for bob", Record{&to_bob});
  socket.async_send(carol.address(), "for carol", Record{&to_carol});
  loop.poll();

  while (unread_by_bob-- > 0) bob.receive();
  run_until(to_bob);
  EXPECT_EQ(bob.receive().text(), "for bob");
  loop.poll();
  EXPECT_FALSE(to_carol);

  while (unread_by_carol-- > 0) carol.receive();
  run_until(to_carol);
  EXPECT_EQ(carol.receive().text(), "for carol");
}

// The strand belongs to a second loop, which is as if another thread were inside it meanwhile. The
// first thing to end is the wait for room, and it has to go through the strand.
TEST_F(CppAsio, RoomToSendIsHandledInTheHandlersStrand) {
  asio::io_context second;
  int unread = congest(socket.socket(), bob);
  AsioResult sent;
  const auto keeps_running = asio::make_work_guard(second);
  const auto strand = asio::make_strand(second);
  socket.async_send(kBob, "x", asio::bind_executor(strand, Record{&sent}));
  while (unread-- > 0) bob.receive();
  ASSERT_TRUE(socket.socket().wait_writable(60s));
  while (second.poll_one() == 0) ASSERT_EQ(loop.run_one_for(60s), 1);
  EXPECT_FALSE(sent);
  while (!sent && loop.run_one_for(60s) > 0) second.poll();
  EXPECT_EQ(sent, kSuccess);
}

TEST_F(CppAsio, ExchangesMessagesOverTcpUnderBackPressure) {
  socket.close();
  rds_test_reset();
  setenv("RDS_TRANSPORT", "tcp", 1);
  // No test beside this one binds these addresses.
  const std::string net =
      "127." + std::to_string(1 + getpid() / 256 % 254) + '.' + std::to_string(getpid() % 256);
  AsioSocket sender(loop.get_executor(), open({net + ".1", 0}));
  AsioSocket receiver(loop.get_executor(), open({net + ".2", 0}));
  sender.socket().set_send_buffer(16 << 10);
  receiver.socket().set_receive_buffer(16 << 10);
  const auto text_of = [](std::size_t i) { return std::string(4096, 'x') + std::to_string(i); };
  std::array<AsioResult, 50> sent;
  for (std::size_t i = 0; i < sent.size(); ++i) {
    sender.async_send(receiver.socket().address(), text_of(i), Record{&sent[i]});
  }
  for (std::size_t i = 0; i < sent.size(); ++i) {
    AsioResult received;
    std::string text;
    receiver.async_receive(Record{&received, &text});
    run_until(received);
    ASSERT_EQ(text, text_of(i));
  }
  run_until(sent.back());
  for (const AsioResult& result : sent) EXPECT_EQ(result, kSuccess);
}

#if BOOST_ASIO_VERSION >= 101900
TEST_F(CppAsio, ASlotEndsOneOperationWithAnyKindOfCancellation) {
  using enum asio::cancellation_type;
  congest(socket.socket(), bob);
  AsioResult other;
  socket.async_receive(Record{&other});
  for (const asio::cancellation_type kind : {terminal, partial, total}) {
    asio::cancellation_signal for_send, for_receive;
    AsioResult sent, received;
    socket.async_send(kBob, "x", asio::bind_cancellation_slot(for_send.slot(), Record{&sent}));
    socket.async_receive(asio::bind_cancellation_slot(for_receive.slot(), Record{&received}));
    for_send.emit(kind);
    for_receive.emit(kind);
    for (const AsioResult* result : {&sent, &received}) {
      run_until(*result);
      ASSERT_EQ(*result, kAborted);
    }
  }
  EXPECT_FALSE(other);
}
#endif

TEST_F(CppAsio, CancelAbortsWhatWaitsAndTheSocketGoesOn) {
  int unread = congest(socket.socket(), bob);
  AsioResult first, second, received, later;
  socket.async_send(kBob, "cancelled", Record{&first});
  socket.async_send(kBob, "cancelled", Record{&second});
  socket.async_receive(Record{&received});
  loop.poll();
  socket.cancel();
  socket.async_send(kBob, "later", Record{&later});
  for (const AsioResult* result : {&first, &second, &received}) {
    run_until(*result);
    EXPECT_EQ(*result, kAborted);
  }
  while (unread-- > 0) bob.receive();
  run_until(later);
  EXPECT_EQ(bob.receive().text(), "later");
}

// A close that waited for the ack would outlast the test, because the link is released after it.
TEST_F(CppAsio, CloseLetsMessagesLingerInTheBackground) {
  hold();
  socket.socket().set_linger(1h);
  socket.socket().set_peer_send_buffer(1);
  AsioResult queued, waiting, too_late;
  socket.async_send(kBob, "lingers", Record{&queued});
  socket.async_send(kBob, "waits", Record{&waiting});
  socket.close();
  socket.async_send(kBob, "closed", Record{&too_late});
  EXPECT_EQ(open(kAlice).address(), kAlice);
  for (const AsioResult* result : {&queued, &waiting, &too_late}) run_until(*result);
  EXPECT_EQ(queued, kSuccess);
  EXPECT_EQ(waiting, kAborted);
  EXPECT_EQ(too_late.value_or(*kSuccess).value(), EBADF);
  release();
  EXPECT_EQ(bob.receive().text(), "lingers");
}

TEST_F(CppAsio, TheLoopCanEndWithOperationsWaiting) {
  AsioResult never;
  {
    asio::io_context short_lived;
    AsioSocket other(short_lived.get_executor(), open(kAlice.with_port(0)));
    congest(other.socket(), bob);
    other.async_send(kBob, std::string(100, 'x'), Record{&never});
    other.async_receive(Record{&never});
  }
  EXPECT_FALSE(never);
}

#ifdef BOOST_ASIO_HAS_CO_AWAIT  // Boost 1.74 has no coroutines with Clang and libstdc++.
// docs/cpp.md shows this function.
asio::awaitable<void> echo(rds::AsioSocket& socket) {
  for (;;) {
    const rds::Message request = co_await socket.async_receive(asio::use_awaitable);
    co_await socket.async_send(request.from, request.data, asio::use_awaitable);
  }
}

TEST_F(CppAsio, ACoroutineServesUntilItIsCancelled) {
  std::exception_ptr ending;
  asio::co_spawn(loop, echo(socket), [&](const std::exception_ptr& error) { ending = error; });
  for (int i = 0; i < 100; ++i) {
    bob.send(kAlice, std::to_string(i));
    while (!bob.wait_readable(0ms) && !loop.stopped()) loop.run_one_for(1ms);
    ASSERT_EQ(bob.receive().text(), std::to_string(i));
  }
  loop.poll();
  socket.cancel();
  loop.run_for(60s);
  ASSERT_TRUE(ending);
  EXPECT_THROW(std::rethrow_exception(ending), boost::system::system_error);
}

asio::awaitable<void> cancel_before_the_start(AsioSocket& socket, std::string& text) {
  auto receiving = socket.async_receive(asio::use_awaitable);
  socket.cancel();
  const Message message = co_await std::move(receiving);
  text = message.text();
}

TEST_F(CppAsio, CancelSparesAnOperationThatHasNotStarted) {
  std::string text;
  asio::co_spawn(loop, cancel_before_the_start(socket, text), [](const std::exception_ptr&) {});
  loop.poll();
  bob.send(kAlice, "spared");
  loop.run_for(60s);
  EXPECT_EQ(text, "spared");
}
#endif

}  // namespace
}  // namespace rds::test
