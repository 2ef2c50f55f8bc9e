#include "transport/tcp/frame_parser.hpp"

#include <gtest/gtest.h>

#include "tests/tcp/frames.hpp"
#include "transport/tcp/burst.hpp"

namespace librds::tcp {
namespace {

using Stop = FrameParser::Stop;

class TcpParser : public testing::Test, public FrameSink {
 protected:
  Reply take_frame(const wire::Header& header, Bytes payload) override {
    if (reply != Reply::kNoMemory) frames.push_back({header, text_of(payload)});
    return reply;
  }
  Reply take_frame(const wire::Header& header, const MessageRef& payload) override {
    last_gathered = payload->payload().data();
    return take_frame(header, payload->payload());
  }
  Stop parse(std::string_view text) {
    Bytes input = bytes_of(text);
    return parser.parse(input, *this);
  }

  static std::vector<TestFrame> frames_in(std::string bytes) {
    std::vector<TestFrame> all;
    while (auto frame = tcp::take_frame(bytes)) all.push_back(*frame);
    return all;
  }

  const std::string stream = data_frame(1, "first") + data_frame(2, "") +
                             data_frame(3, payload_of(3, 100)) + data_frame(4, "");
  MessagePool pool;
  FrameParser parser{pool};
  Reply reply = Reply::kTaken;
  std::vector<TestFrame> frames;
  const std::byte* last_gathered = nullptr;
};

TEST_F(TcpParser, WholeFramesNeedNoMemory) {
  EXPECT_EQ(parse(stream), Stop::kNeedsInput);
  EXPECT_EQ(frames, frames_in(stream));
  EXPECT_EQ(pool.live_messages() + pool.cached_bytes(), 0U);
}

TEST_F(TcpParser, FindsTheSameFramesInPiecesOfEverySize) {
  for (std::size_t size = 1; size <= stream.size(); ++size) {
    frames.clear();
    for (std::size_t at = 0; at < stream.size(); at += size) {
      ASSERT_EQ(parse(stream.substr(at, size)), Stop::kNeedsInput);
    }
    ASSERT_EQ(frames, frames_in(stream)) << "pieces of " << size;
    ASSERT_FALSE(parser.is_inside_frame());
  }
  EXPECT_EQ(pool.live_messages(), 0U);
}

TEST_F(TcpParser, ResumesAfterAPauseOrAShortageAtAnyPoint) {
  for (const Reply trouble : {Reply::kTakenButPause, Reply::kNoMemory}) {
    for (std::size_t split = 0; split <= stream.size(); ++split) {
      frames.clear();
      for (Bytes input : {bytes_of(stream).first(split), bytes_of(stream).subspan(split)}) {
        reply = trouble;
        pool.fail_next(1);
        for (int tries = 0; parser.parse(input, *this) != Stop::kNeedsInput; ++tries) {
          ASSERT_LT(tries, 10);
          reply = reply == trouble ? Reply::kTakenButPause : trouble;
        }
        ASSERT_TRUE(input.empty());
      }
      ASSERT_EQ(frames, frames_in(stream)) << "split at " << split;
    }
  }
}

TEST_F(TcpParser, HandsOnNothingAfterAPause) {
  reply = Reply::kTakenButPause;
  EXPECT_EQ(parse(stream), Stop::kPaused);
  EXPECT_EQ(frames.size(), 1U);
}

TEST_F(TcpParser, TakesTheLargestPayloadStraightIntoItsMessage) {
  const std::string payload = payload_of(1, wire::kMaxReceivePayload);
  ASSERT_EQ(parse(map_frame() + data_frame(1, payload).substr(0, wire::kHeaderSize)),
            Stop::kNeedsInput);
  const MutableBytes room = parser.payload_room();
  ASSERT_EQ(room.size(), payload.size());
  std::ranges::copy(bytes_of(payload), room.begin());
  parser.advance(room.size());
  EXPECT_EQ(parse(""), Stop::kNeedsInput);
  EXPECT_EQ(last_gathered, room.data());
  EXPECT_TRUE(frames.back().payload == payload);
}

TEST_F(TcpParser, GivesAFirstFrameMemoryOnlyAsItsBytesCome) {
  const std::string frame = data_frame(1, payload_of(1, 1 << 20));
  for (std::size_t at = 0; at < frame.size(); at += 5000) {
    ASSERT_EQ(parse(frame.substr(at, 5000)), Stop::kNeedsInput);
    ASSERT_LE(parser.payload_room().size(), at + 8192);
  }
  EXPECT_TRUE(frames == frames_in(frame));
}

TEST_F(TcpParser, RefusesALengthAboveTheLimit) {
  EXPECT_EQ(parse(header_bytes({.length = wire::kMaxReceivePayload + 1})), Stop::kNotRds);
  EXPECT_EQ(pool.live_messages() + pool.cached_bytes(), 0U);
}

TEST_F(TcpParser, RefusesTextBeforeAWholeHeaderHasCome) {
  EXPECT_EQ(parse("GET / HTTP/1.0\r\n\r\n"), Stop::kNotRds);
}

TEST(TcpBurst, ResumesAtEveryByteAndCopiesOnlySmallPayloads) {
  MessagePool pool;
  const auto burst = std::make_unique<Burst>();
  std::string expected;
  MessageRef large;
  for (const std::size_t size : {0, 5, 2049, 2048, 2050, 0}) {
    const std::string payload = payload_of(size, size);
    const MessageRef message = size == 0 ? nullptr : pool.allocate(size);
    if (message) std::ranges::copy(bytes_of(payload), message->storage().begin());
    if (size == 2049) large = message;
    const std::string frame = data_frame(size, payload);
    burst->append(wire::decode(bytes_of(frame).first<wire::kHeaderSize>()), message);
    expected += frame;
  }
  ASSERT_EQ(burst->unsent_pieces().size(), 5U);
  EXPECT_EQ(burst->unsent_pieces()[1].iov_base, large->payload().data());

  for (std::size_t sent = 0; sent <= expected.size(); ++sent, burst->mark_sent(1)) {
    std::string rest;
    for (const iovec& piece : burst->unsent_pieces()) {
      rest.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
    }
    ASSERT_EQ(rest, expected.substr(sent));
    ASSERT_EQ(burst->unsent_size(), rest.size());
  }
  large.reset();
  burst->clear();
  EXPECT_EQ(pool.live_messages(), 0U);
}

}  // namespace
}  // namespace librds::tcp
