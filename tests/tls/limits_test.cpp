// What a handshake may cost before its peer is authenticated.
#include "tests/tls/secure_cluster.hpp"
#include "transport/tcp/security.hpp"

namespace librds::tcp {
namespace {

// Gives one session bytes that are all there already, and keeps what it sends.
class TlsLimits : public testing::Test, public SecureCluster, tls::Wire {
 protected:
  TlsLimits() { use_keys("key", KeyFolder::key('a')); }

  void open(bool is_caller) {
    keyring = open_test_keyring(settings, log, network);
    const tls::Ends ends{is_caller ? kSmaller : kLarger, is_caller ? kLarger : kSmaller, is_caller};
    session = std::move(*keyring->open_session(ends));
  }

  std::int64_t step() { return session->shake_hands(*this); }

  std::int64_t read_all() {
    std::int64_t result = -EAGAIN;
    while (result == -EAGAIN && taken < input.size()) result = step();
    return result;
  }

  static std::string in_records_of_one_byte(std::string_view message) {
    std::string records;
    for (const char byte : message) records += std::string("\x16\x03\x03\x00\x01", 5) + byte;
    return records;
  }

  Time never;
  Log log{LogLevel::kOff, {}, never};
  std::unique_ptr<tls::Keyring> keyring;
  std::unique_ptr<tls::Session> session;
  std::string input;
  std::size_t taken = 0;
  std::string output;

 private:
  std::int64_t receive(MutableBytes room) override {
    const std::size_t size = input.copy(reinterpret_cast<char*>(room.data()), room.size(), taken);
    taken += size;
    return size > 0 ? static_cast<std::int64_t>(size) : -EAGAIN;
  }
  std::int64_t send(Bytes bytes) override {
    output += text_of(bytes);
    return std::ssize(bytes);
  }
};

TEST_F(TlsLimits, AHelloInTinyRecordsTakesManyStepsAndIsAnswered) {
  open(true);
  step();
  input = in_records_of_one_byte(std::exchange(output, {}).substr(5));
  open(false);
  EXPECT_EQ(step(), -EAGAIN);
  EXPECT_EQ(taken, 16U * 6);
  EXPECT_EQ(read_all(), -EAGAIN);
  EXPECT_TRUE(output.starts_with("\x16\x03\x03"));
}

TEST_F(TlsLimits, AHelloMayAnnounceEightKibibytesHoweverItsHeaderIsSplit) {
  for (const bool is_split : {false, true}) {
    for (const char excess : {'\0', '\1'}) {
      const std::string header = std::string("\x01\x00\x20", 3) + excess;
      input = is_split ? in_records_of_one_byte(header)
                       : std::string("\x16\x03\x03\x00\x04", 5) + header;
      taken = 0;
      open(false);
      EXPECT_EQ(read_all(), excess != 0 ? tls::Session::kFailed : -EAGAIN);
      EXPECT_EQ(session->failure(), excess != 0 ? "the peer's TLS handshake is too large" : "");
    }
  }
}

TEST_F(TlsLimits, AChainOfCertificatesHasALimit) {
  use_certificate("large", kLarger);
  large = &start(kLarger);
  use_certificate("small", kSmaller);
  std::string chain = files.read("small.pem");
  for (const std::string authority = files.read("ca.pem"); chain.size() < 60'000;) {
    chain += authority;
  }
  files.write("small.pem", chain);
  small = &start(kSmaller);
  send_up();
  EXPECT_FALSE(delivers(100ms));
  EXPECT_HAS(large->log, "excessive message size");
}

TEST_F(TlsLimits, ASlowStepIsFollowedByTwiceItsTimeWithinALimit) {
  struct Taker final : Security::TurnTaker {
    void take_turn() override { ++turns; }
    int turns = 0;
  };
  Process& process = start(kSmaller);
  for (const auto& [cost, period] : {std::pair(50ms, 150ms), {1000ms, 1200ms}}) {
    tls::Clocks clocks = tls::Clocks::of_system();
    clocks.stopwatch = [used = Duration(), each = cost]() mutable { return used += each; };
    Security security(process.context, std::move(*tls::open_keyring(settings, log, clocks)));
    Taker taker;
    const Time begun = now();
    for (const int turn : {1, 2}) {
      security.ask_for_turn(taker, Security::Standing::kStranger);
      ASSERT_TRUE(run_until([&] { return taker.turns == turn; }));
    }
    // The time is simulated, and 10 ms of it were saved up.
    EXPECT_NEAR((now() - begun) / 1ms, (period - 10ms) / 1ms, 2);
  }
}

}  // namespace
}  // namespace librds::tcp
