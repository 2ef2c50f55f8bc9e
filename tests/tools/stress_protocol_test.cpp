// The bytes here are written out from the layout that Oracle's rds-stress speaks.
#include "apps/rds-stress/key_meter.hpp"
#include "apps/rds-stress/options_block.hpp"
#include "apps/rds-stress/pair.hpp"
#include "tests/tools/tool_testing.hpp"

#include <cstring>

namespace librds::tools::stress {
namespace {

using Bytes = std::vector<std::byte>;

std::string hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    text += "0123456789abcdef"[static_cast<int>(byte) >> 4];
    text += "0123456789abcdef"[static_cast<int>(byte) & 15];
  }
  return text;
}

std::string unspaced(std::string text) {
  std::erase(text, ' ');
  return text;
}

Parameters example_run() {
  return {.active = Endpoint::resolve("192.0.2.1"),
          .passive = Endpoint::resolve("192.0.2.2"),
          .tasks = 4,
          .depth = 2,
          .request_size = 100,
          .ack_size = 63,
          .run_seconds = 10,
          .connect_retries = 5,
          .one_way = true,
          .verify = true,
          .rdma = {.size = 0x10000, .vectors = 3, .alignment = 7, .mode = RdmaMode::kWrite}};
}

constexpr const char* kShortBlock =
    "00000002 00000064 0000003f 00010000 c0000202 c0000201 0fa0 0004 0000000a"
    "00 00 00 01 00 00 01  00 00 01 00 00  00 01 02 00000003 00000007 00000005";

TEST(OptionsBlock, IsShortWithoutTosOrIpv6) {
  const Bytes block = encode_options_block(example_run(), "2.3.0");
  EXPECT_EQ(hex(block), unspaced(kShortBlock));
  EXPECT_EQ(options_block_size(block[0], false), 59U);
  EXPECT_EQ(encode_options_block(decode_options_block(block), "2.3.0"), block);
}

TEST(OptionsBlock, IsVersionedForATos) {
  Parameters run = example_run();
  run.tos = 37;
  Bytes block = encode_options_block(run, "2.0.7");
  EXPECT_EQ(hex(block), "322e302e37" + std::string(22, '0') + unspaced(kShortBlock) + "2500");
  EXPECT_EQ(options_block_size(block[0], false), 77U);
  // Version 2.0.7 leaves 0xff after its NUL, and in a flag that has no effect.
  std::fill(&block[6], &block[16], std::byte{0xff});
  block[16 + 44] = std::byte{0xff};
  EXPECT_EQ(decode_options_block(block).tos, 37);
}

TEST(OptionsBlock, CarriesIpv6AddressesLast) {
  Parameters run = example_run();
  run.active = Endpoint::resolve("2001:db8::1");
  run.passive = Endpoint::resolve("2001:db8::2");
  const Bytes block = encode_options_block(run, "2.3.0");
  EXPECT_EQ(options_block_size(block[0], true), block.size());
  EXPECT_EQ(hex(std::span(block).subspan(77)),
            unspaced("20010db8000000000000000000000002 20010db8000000000000000000000001 00000000"));
  EXPECT_EQ(decode_options_block(block).active.host(), "2001:db8::1");
}

TEST(OptionsBlock, ShowsWhetherJsonFollows) {
  Parameters run = example_run();
  run.tos = 1;
  Bytes block = encode_options_block(run, "2.3.0");
  EXPECT_FALSE(asks_for_json(block));
  std::memcpy(&block[8], "json", 4);
  EXPECT_TRUE(asks_for_json(block));
  EXPECT_EQ(decode_options_block(block).tos, 1);
}

TEST(OptionsBlock, CarriesAsyncInTheVersionedForm) {
  Parameters run = example_run();
  run.confirms_sends = true;
  const Bytes block = encode_options_block(run, "2.0.7");
  EXPECT_EQ(hex(std::span(block).subspan(16)), unspaced(kShortBlock) + "0001");
  EXPECT_TRUE(decode_options_block(block).confirms_sends);
}

TEST(StressMessage, HeaderHasOraclesLayout) {
  MessageHeader header{11,
                       Endpoint::resolve("192.0.2.1").with_port(4001),
                       Endpoint::resolve("192.0.2.2").with_port(4002),
                       5,
                       Operation::kAck,
                       {RdmaOperation::kWrite, 0xa1, 0xa2, 0xa3, 0xa4, 0xa5, 0xa6}};
  const std::string offer =
      "02 00000000000000a1 00000000000000a2 00000000000000a3 00000000000000a4 000000a5 000000a6";
  Bytes bytes(63, std::byte{0xff});
  encode(header, bytes);
  EXPECT_EQ(hex(bytes),
            unspaced("0000000b c0000201 c0000202 0fa1 0fa2 0005 02" + offer + "00 0000"));
  EXPECT_EQ(decode(bytes, false).to_string(),
            "ack 192.0.2.1:4001 > 192.0.2.2:4002 seq 11 index 5 write key 0xa4");

  header.from = Endpoint::resolve("2001:db8::1").with_port(4001);
  header.to = Endpoint::resolve("2001:db8::2").with_port(4002);
  bytes.assign(96, std::byte{0xff});
  encode(header, bytes);
  EXPECT_EQ(hex(bytes), unspaced("0000000b 00000000 00000000 0fa1 0fa2 0005 02" + offer +
                                 "00 0000 00 20010db8000000000000000000000001"
                                 "20010db8000000000000000000000002"));
  EXPECT_EQ(decode(bytes, true).to_string(), header.to_string());
}

TEST(StressMessage, PayloadHasOraclesPattern) {
  Bytes payload(262);
  fill_payload(payload);
  EXPECT_EQ(hex(std::span(payload).first(16)), "0b3e694ca73ac508c3b6a1445fb2fd00");
  EXPECT_EQ(hex(std::span(payload).subspan(254)), "8d100c682440bc98");
}

class PairTest : public testing::Test {
 protected:
  PairTest() { fill_payload(payload_); }

  Bytes datagram(const MessageHeader& header) const {
    Bytes bytes(run_.header_size());
    encode(header, bytes);
    if (header.operation != Operation::kAck) {
      bytes.insert(bytes.end(), payload_.begin(), payload_.end());
    }
    return bytes;
  }
  Bytes request() {
    Bytes bytes = datagram(sender_.next_request());
    sender_.request_sent({});
    return bytes;
  }
  static bool deliver(Pair& to, const Bytes& bytes) {
    return to.receive(bytes, bytes.size()).has_value();
  }
  std::string verdict_on(const Bytes& bytes) {
    return failure_of([&] { deliver(receiver_, bytes); });
  }
  std::string verdict_on_changed(auto change) {
    MessageHeader header = sender_.next_request();
    change(header);
    return verdict_on(datagram(header));
  }

  const Parameters run_ = example_run();
  Bytes payload_ = Bytes(run_.request_size - run_.header_size());
  Pair sender_{run_, run_.active.with_port(4001), run_.passive.with_port(4002), payload_};
  Pair receiver_{run_, run_.passive.with_port(4002), run_.active.with_port(4001), payload_};
};

TEST_F(PairTest, IndexesWrapAtTheDepthAndAcksEchoThem) {
  for (std::uint32_t round = 0; round < 5; ++round) {
    EXPECT_TRUE(deliver(receiver_, request()));
    const MessageHeader ack = receiver_.next_ack();
    EXPECT_EQ(ack.index, round % 2);
    EXPECT_EQ(ack.sequence, round);
    receiver_.ack_sent();
    EXPECT_TRUE(deliver(sender_, datagram(ack)));
    sender_.take_send_time();
    EXPECT_EQ(sender_.outstanding(), 0U);
  }
  EXPECT_EQ(receiver_.next_request().sequence, 5U);
}

TEST_F(PairTest, CatchesALoss) {
  request();
  EXPECT_EQ(verdict_on(request()),
            "check failed on message 0 from 192.0.2.1:4001 to 192.0.2.2:4002: its sequence number "
            "is 1, so messages were lost or reordered");
}

TEST_F(PairTest, CatchesARepeatUnlessItIsMarked) {
  Bytes bytes = request();
  deliver(receiver_, bytes);
  EXPECT_CONTAINS(verdict_on(bytes), "it is a repeat");
  bytes[60] = std::byte{1};
  EXPECT_FALSE(deliver(receiver_, bytes));
}

TEST_F(PairTest, CatchesDamage) {
  Bytes bytes = request();
  bytes.back() ^= std::byte{1};
  EXPECT_CONTAINS(verdict_on(bytes), "payload byte 36 is");
  EXPECT_CONTAINS(failure_of([&] { receiver_.receive(bytes, 5000); }), "5000 bytes instead of 100");
  bytes.pop_back();
  EXPECT_CONTAINS(verdict_on(bytes), "99 bytes instead of 100");
  bytes.resize(5);
  EXPECT_CONTAINS(verdict_on(bytes), "only 5 bytes");
}

TEST_F(PairTest, CatchesAWrongHeader) {
  EXPECT_CONTAINS(verdict_on_changed([](auto& header) { header.index = 1; }), "index is 1");
  EXPECT_CONTAINS(verdict_on_changed([](auto& header) { header.operation = Operation{3}; }),
                  "operation is 3");
  EXPECT_CONTAINS(verdict_on_changed([](auto& header) { header.operation = Operation::kAck; }),
                  "no request is outstanding");
  EXPECT_CONTAINS(verdict_on_changed([](auto& header) { header.to = header.to.with_port(9); }),
                  "to 192.0.2.2:9");
  EXPECT_CONTAINS(verdict_on_changed([](auto& header) {
                    header.offer = {RdmaOperation::kRead, 0, 0, 0, 0, 8, 3};
                  }),
                  "3 vectors of 8 bytes");
}

TEST_F(PairTest, CatchesMoreRequestsThanTheDepth) {
  deliver(receiver_, request());
  deliver(receiver_, request());
  EXPECT_CONTAINS(verdict_on(request()), "exceeds the depth");
}

TEST(KeyMeter, TimesEachReuse) {
  using namespace std::chrono_literals;
  KeyMeter meter;
  const Clock::time_point start;
  meter.add(7, start);
  meter.add(8, start);
  EXPECT_EQ(meter.take(start + 1s).reuses.count(), 0U);
  meter.add(7, start + 2s);
  const KeyMeter::Reading reading = meter.take(start + 2s);
  EXPECT_EQ(reading.issued, 1U);
  EXPECT_EQ(reading.reuses.least(), 2s);
}

}  // namespace
}  // namespace librds::tools::stress
