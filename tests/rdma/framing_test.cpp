#include "transport/rdma/framing.hpp"

#include <algorithm>

#include "tests/rdma/cluster.hpp"

namespace librds::rdma {
namespace {

using Send = std::vector<std::byte>;
using Outcome = FrameReader::Outcome;

class FramingTest : public testing::Test {
 protected:
  void start(std::uint64_t sequence, std::uint32_t length) {
    MessageRef message = pool_.allocate(length);
    std::ranges::copy(pattern(sequence, length), message->storage().begin());
    writer_.start({sequence, 0, length, 4000, 4001}, std::move(message));
  }

  std::vector<Send> fragments(std::uint64_t sequence, std::uint32_t length) {
    std::vector<Send> sends;
    for (start(sequence, length); writer_.busy();) {
      Send& send = sends.emplace_back(kMaxSendSize);
      send.resize(writer_.write(send, Framing::kPlain));
    }
    return sends;
  }

  // Checks each whole frame, and returns the last outcome.
  Outcome read(Bytes send, Framing framing = Framing::kPlain) {
    Outcome outcome = Outcome::kNeedMore;
    do {
      FrameReader::Received frame;
      outcome = reader_.read(send, framing, frame);
      if (outcome != Outcome::kFrame) break;
      const Bytes payload = frame.message ? frame.message->payload() : frame.payload;
      EXPECT_EQ(Send(payload.begin(), payload.end()),
                pattern(frame.header.sequence, frame.header.length));
      lengths_.push_back(frame.header.length);
    } while (!send.empty());
    return outcome;
  }

  MessagePool pool_;
  FrameWriter writer_;
  FrameReader reader_{pool_};
  std::vector<std::uint32_t> lengths_;
};

TEST_F(FramingTest, PlainFragmentsRepeatTheHeaderAndCarry4096Bytes) {
  const std::vector<std::uint32_t> lengths{0, 1, 4095, 4096, 4097, 8192, 1 << 20};
  for (const std::uint32_t length : lengths) {
    const std::vector<Send> sends = fragments(7, length);
    ASSERT_EQ(sends.size(), std::max(1U, (length + 4095) / 4096));
    for (const Send& send : sends) {
      const bool is_last = &send == &sends.back();
      EXPECT_EQ(wire::decode(Bytes(send).first<48>()).length, length);
      EXPECT_EQ(send.size(), 48 + (is_last ? length - 4096 * (sends.size() - 1) : 4096));
      EXPECT_EQ(read(send), is_last ? Outcome::kFrame : Outcome::kNeedMore);
    }
  }
  EXPECT_EQ(lengths_, lengths);
  EXPECT_EQ(pool_.live_messages(), 0);
}

TEST_F(FramingTest, AnAckMayComeBetweenFragments) {
  const std::vector<Send> sends = fragments(7, 5000);
  EXPECT_EQ(read(sends[0]), Outcome::kNeedMore);
  EXPECT_EQ(read(Send(48)), Outcome::kFrame);
  EXPECT_EQ(read(sends[1]), Outcome::kFrame);
  EXPECT_EQ(lengths_, (std::vector<std::uint32_t>{0, 5000}));
}

TEST_F(FramingTest, APackedStreamMayBeCutAnywhereButInAHeader) {
  const std::vector<std::uint32_t> lengths{0, 100, 1, 8192, 0, 0, 300, 47, 48, 49};
  for (std::size_t room = wire::kHeaderSize; room <= kMaxPackedSize; room += room < 200 ? 1 : 487) {
    lengths_.clear();
    for (std::size_t next = 0; next < lengths.size() || writer_.busy();) {
      Send send(room);
      std::size_t size = writer_.busy() ? writer_.write(send, Framing::kPacked) : 0;
      for (; room - size >= wire::kHeaderSize && next < lengths.size(); ++next) {
        start(next, lengths[next]);
        size += writer_.write(MutableBytes(send).subspan(size), Framing::kPacked);
      }
      ASSERT_LE(read(Bytes(send).first(size), Framing::kPacked), Outcome::kNeedMore);
    }
    ASSERT_EQ(lengths_, lengths) << "in SENDs of " << room;
  }
}

TEST_F(FramingTest, NamesEachKindOfBadInput) {
  const std::vector<Send> sends = fragments(7, 5000);
  EXPECT_EQ(read(Bytes(sends[0]).first(47)), Outcome::kShortHeader);
  EXPECT_EQ(read(Bytes(sends[0]).first(kMaxSendSize - 1)), Outcome::kShortFragment);

  Send damaged = sends[0];
  damaged[3] ^= std::byte{1};
  EXPECT_EQ(read(damaged), Outcome::kBadChecksum);
  wire::encode({7, 0, wire::kMaxReceivePayload + 1, 1, 2}, MutableBytes(damaged).first<48>());
  EXPECT_EQ(read(damaged), Outcome::kTooLong);
  EXPECT_EQ(read(damaged, Framing::kPacked), Outcome::kTooLong);

  pool_.fail_next(1);
  EXPECT_EQ(read(sends[0]), Outcome::kNoMemory);
  EXPECT_EQ(read(sends[0]), Outcome::kNeedMore);
  EXPECT_EQ(read(fragments(8, 5000)[1]), Outcome::kForeignFragment);
  EXPECT_EQ(read(Bytes(sends[1]).first(sends[1].size() - 1)), Outcome::kShortFragment);
  reader_.clear();
  EXPECT_EQ(pool_.live_messages(), 0);
}

}  // namespace
}  // namespace librds::rdma
