// Mock peers on the fake network that lack a right key, or that tamper with a member's stream.
#include <list>

#include "tests/tcp/mock_caller.hpp"
#include "tests/tls/secure_cluster.hpp"

namespace librds::tcp {
namespace {

std::string read_waiting(RawStream& stream) {
  std::string bytes;
  std::array<std::byte, 4096> room;
  for (std::int64_t size = 0; (size = stream.read_some(room)) > 0;) {
    bytes += text_of(Bytes(room).first(size));
  }
  return bytes;
}

// What would replace the live stream, and deliver a message, if it were believed.
std::string forged_frames() { return map_frame() + data_frame(1, "forged"); }

class TlsIntruders : public testing::TestWithParam<TlsMode>, public SecureCluster {
 protected:
  // Runs the intrusion from each member's address against the other member.
  void expect_no_effect(const std::function<RawStream(const Address&, const Address&)>& intrude,
                        bool also_as_knock = true) {
    start_both(GetParam());
    send_up();
    ASSERT_TRUE(delivers());
    for (const auto& [from, to] : {std::pair(kSmaller, kLarger), {kLarger, kSmaller}}) {
      RawStream stream = intrude(from, to);
      for (int i = 0; i < 32; ++i, run_for(1s)) ASSERT_TRUE(exchanges());
      EXPECT_TRUE(stream.has_ended());
      if (!also_as_knock) break;
    }
    for (Process* process : {small, large}) {
      EXPECT_EQ(process->counters().conn_reset, 0U);
      EXPECT_EQ(process->counters().peer_restarted, 0U);
      EXPECT_EQ(process->counters().tcp_knock_received, 0U);
      EXPECT_EQ(process->connection(process == small ? kLarger : kSmaller).last_error(), "");
    }
  }

  RawStream call_and_forge(const Address& from, const Address& to,
                           std::optional<Address> meant = {}) {
    MockCaller caller(*this, from, to, meant);
    if (caller.shake_hands()) caller.encrypt(forged_frames());
    caller.flush();
    return std::move(caller.stream);
  }

  bool has_shared_key() const { return GetParam() == TlsMode::kSharedKey; }
};

INSTANTIATE_TEST_SUITE_P(Modes, TlsIntruders,
                         testing::Values(TlsMode::kSharedKey, TlsMode::kCertificates),
                         name_of_mode);

TEST_P(TlsIntruders, APlainGreeting) {
  expect_no_effect([&](const Address& from, const Address& to) {
    RawStream stream = connect(from, to);
    stream.write(forged_frames());
    return stream;
  });
  EXPECT_HAS(large->log, "refused 10.0.0.1: the peer speaks plain RDS");
}

TEST_P(TlsIntruders, APlainKnockAndSilence) {
  expect_no_effect([&](const Address& from, const Address& to) {
    connect(from, to).close();
    return connect(from, to);
  });
  EXPECT_HAS(small->log, "refused 10.0.0.2: the peer speaks plain RDS");
  EXPECT_EQ(small->counters().limit_handshake_time, 1U);
}

TEST_P(TlsIntruders, NoKeyOfTheRightKind) {
  expect_no_effect([&](const Address& from, const Address& to) {
    use(has_shared_key() ? TlsMode::kCertificates : TlsMode::kSharedKey, "intruder", from);
    return call_and_forge(from, to);
  });
  EXPECT_HAS(large->log, "shared key");
}

TEST_P(TlsIntruders, AWrongKey) {
  expect_no_effect([&](const Address& from, const Address& to) {
    has_shared_key() ? use_keys("intruder", KeyFolder::key('b'))
                     : use_certificate("intruder", from, 50, "other-ca");
    return call_and_forge(from, to);
  });
  EXPECT_HAS(large->log, has_shared_key() ? "wrong key" : "not trusted");
}

// With a shared key, it is a member's call to a third host that someone has led astray.
TEST_P(TlsIntruders, AnotherMembersCertificateOrCall) {
  expect_no_effect([&](const Address& from, const Address& to) {
    use(GetParam(), "third", kThird);
    return call_and_forge(from, to, has_shared_key() ? kThird : to);
  });
  EXPECT_HAS(large->log, has_shared_key() ? "other addresses" : "does not name its address");
}

TEST_P(TlsIntruders, AFlippedBitInTheFirstRecord) {
  const auto flip = [&](const Address& from, const Address& to) {
    use(GetParam(), "member", from);
    MockCaller caller(*this, from, to);
    EXPECT_TRUE(caller.shake_hands());
    caller.encrypt(forged_frames());
    caller.unsent[caller.unsent.size() / 2] ^= 1;
    caller.flush();
    return std::move(caller.stream);
  };
  expect_no_effect(flip, false);
  EXPECT_HAS(large->log, "damaged or forged");
}

TEST_P(TlsIntruders, ATruncatedFirstRecord) {
  const auto truncate = [&](const Address& from, const Address& to) {
    use(GetParam(), "member", from);
    MockCaller caller(*this, from, to);
    EXPECT_TRUE(caller.shake_hands());
    caller.encrypt(forged_frames());
    caller.unsent.pop_back();
    caller.flush();
    return std::move(caller.stream);
  };
  expect_no_effect(truncate, false);
  EXPECT_EQ(large->counters().limit_handshake_time, 1U);
}

// Shows that the tests above would notice an intruder that got in.
TEST_P(TlsIntruders, TheSameMockIsBelievedWithARightKey) {
  start_both(GetParam());
  use(GetParam(), "member", kSmaller);
  const RawStream stream = call_and_forge(kSmaller, kLarger);
  EXPECT_TRUE(run_until([&] { return large->read() == Texts{"forged"}; }));
}

TEST_P(TlsIntruders, AStreamGoesOnUnderANewTrafficKey) {
  start_both(GetParam());
  use(GetParam(), "member", kSmaller);
  MockCaller caller(*this, kSmaller, kLarger);
  ASSERT_TRUE(caller.shake_hands());
  caller.encrypt(map_frame() + data_frame(1, "under the first"));
  caller.flush();
  run_for(1ms);
  caller.change_key();
  caller.encrypt(data_frame(2, "under the second"));
  // The notice of the change is a record of 27 bytes.
  EXPECT_EQ(caller.unsent.substr(3, 2), std::string("\0\x16", 2));
  caller.flush();
  run_for(1ms);
  EXPECT_EQ(large->read(), (Texts{"under the first", "under the second"}));
}

TEST_P(TlsIntruders, HandshakesGetAThirdOfTheTimeAndAMemberGoesBeforeStrangers) {
  constexpr int kStrangers = 150;
  start_both(GetParam());
  ASSERT_TRUE(exchanges());
  large->is_stopped = true;
  std::list<MockCaller> strangers;
  for (int i = 0; i < kStrangers; ++i) {
    MockCaller& stranger =
        strangers.emplace_back(*this, *Address::parse(concat("9.0.0.", i)), kLarger);
    stranger.begin();
    stranger.flush();
  }
  run_for(1ms);
  large->is_stopped = false;
  network.reset(kSmaller, kLarger);
  send_up();
  const Time start = now();
  ASSERT_TRUE(delivers());
  const auto answered = std::ranges::count_if(
      strangers, [](MockCaller& stranger) { return !read_waiting(stranger.stream).empty(); });
  // The first 10 ms are an allowance that was saved up.
  EXPECT_LE(answered, (now() - start + 10ms) / (3 * kTlsStepCost) + 1);
  EXPECT_LT(answered, kStrangers / 2);

  run_for(settings.handshake_timeout + 1s);
  EXPECT_EQ(large->counters().limit_handshake_time, kStrangers);
  EXPECT_EQ(large->host->open_sockets(), 2U);
}

TEST_P(TlsIntruders, KnocksThatStallCountAsHandshakes) {
  settings.max_handshakes = 3;
  start_both(GetParam());
  std::list<RawStream> strangers;
  for (int i = 0; i < 10; ++i) {
    strangers.push_back(connect(*Address::parse(concat("11.0.0.", i)), kSmaller));
    run_for(1ms);
  }
  EXPECT_EQ(small->counters().limit_handshakes, 7U);
  EXPECT_EQ(small->host->open_sockets(), 4U);
  EXPECT_TRUE(small->context.find_node(kSmaller)->connections().empty());
}

// Someone on the path between the two members, who sees all and may change what the smaller sends.
class TlsPath : public testing::TestWithParam<TlsMode>, public SecureCluster {
 protected:
  TlsPath() {
    listen(kLarger);
    start_both(GetParam(), kThird);
    send_up();
    take_call();
  }

  void take_call() {
    front.emplace(accept());
    back.emplace(connect(kSmaller, kThird));
  }

  void relay_for(Duration time) {
    for (const Time end = now() + time; now() < end; run_for(time / 100)) {
      const std::string up = read_waiting(*front);
      const std::string down = read_waiting(*back);
      if (!up.empty()) back->write_some(up);
      if (!down.empty()) front->write_some(down);
      seen_up += up;
      seen_down += down;
    }
  }

  void expect_recovery_from(const std::function<void(std::string& record)>& tamper) {
    relay_for(100ms);
    const Texts before = large->read();
    send_up(5000);
    run_for(1ms);
    std::string record = read_waiting(*front);
    tamper(record);
    back->write(record);
    relay_for(2 * settings.handshake_timeout + 2s);
    EXPECT_EQ(large->read(), before);
    ASSERT_TRUE(back->has_ended());
    front.reset();
    take_call();
    relay_for(100ms);
    EXPECT_TRUE(has_delivered_all());
  }

  std::optional<RawStream> front;
  std::optional<RawStream> back;
  std::string seen_up;
  std::string seen_down;
};

INSTANTIATE_TEST_SUITE_P(Modes, TlsPath,
                         testing::Values(TlsMode::kSharedKey, TlsMode::kCertificates),
                         name_of_mode);

TEST_P(TlsPath, ACaptureShowsNoPayloadAndItsReplayChangesNothing) {
  relay_for(100ms);
  send_up(50'000);
  send_down(50'000);
  relay_for(100ms);
  ASSERT_TRUE(has_delivered_all());
  ASSERT_GT(std::min(seen_up.size(), seen_down.size()), 50'000U);
  // The zeros would be from the congestion maps.
  for (const std::string& secret : {to_large[1].substr(0, 16), to_small[0].substr(0, 16),
                                    std::string(16, '\0'), std::string(16, '\xaa')}) {
    EXPECT_EQ((seen_up + seen_down).find(secret), std::string::npos);
  }

  RawStream replay = connect(kSmaller, kThird);
  replay.write(seen_up);
  send_up();
  relay_for(1s);
  EXPECT_TRUE(replay.has_ended());
  EXPECT_TRUE(has_delivered_all());
  EXPECT_EQ(large->counters().conn_reset, 0U);
  EXPECT_EQ(large->counters().tcp_bad_stream, 1U);
}

TEST_P(TlsPath, AFlippedBitEndsTheStreamAndTheMessageComesOnTheNext) {
  expect_recovery_from([](std::string& record) { record[2500] ^= 1; });
  EXPECT_HAS(large->log, "damaged or forged");
}

TEST_P(TlsPath, SoDoesATruncatedRecord) {
  expect_recovery_from([](std::string& record) { record.resize(100); });
  EXPECT_HAS(large->connection(kSmaller).last_error(), "cut short");
}

}  // namespace
}  // namespace librds::tcp
