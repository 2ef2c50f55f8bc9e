#include <rds/asio.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "tests/cpp/fixture.hpp"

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
#endif

}  // namespace
}  // namespace rds::test
