// The TCP stream. However it is cut, paused or starved, the parser finds what a plain walk does.
#include <random>

#include "tests/fuzz/fuzzer.hpp"
#include "tests/tcp/frames.hpp"
#include "transport/tcp/frame_parser.hpp"

namespace librds::fuzz::tcp_stream {
namespace {

using Stop = tcp::FrameParser::Stop;

class MoodySink final : public tcp::FrameSink {
 public:
  explicit MoodySink(std::minstd_rand& random) : random_(random) {}

  Reply take_frame(const wire::Header& header, Bytes payload) override {
    if (random_() % 8 == 0) return Reply::kNoMemory;
    frames.push_back({header, tcp::text_of(payload)});
    return random_() % 8 == 0 ? Reply::kTakenButPause : Reply::kTaken;
  }
  Reply take_frame(const wire::Header& header, const MessageRef& payload) override {
    return take_frame(header, payload->payload());
  }

  std::vector<tcp::TestFrame> frames;

 private:
  std::minstd_rand& random_;
};

void run(Input input) {
  std::minstd_rand random(input.take<std::uint16_t>() + 1);
  const std::size_t longest_piece = std::size_t{4} << input.take() % 12;
  std::string whole = tcp::text_of(Input(input).take_bytes(SIZE_MAX));
  MessagePool pool;
  tcp::FrameParser parser(pool);
  MoodySink sink(random);

  Stop stop = Stop::kNeedsInput;
  while (!input.empty() && stop != Stop::kNotRds) {
    const std::vector<std::byte> piece = input.take_copy(1 + random() % longest_piece);
    Input rest(piece);
    if (random() % 2 == 0) {
      const Bytes direct = rest.take_bytes(parser.payload_room().size());
      std::ranges::copy(direct, parser.payload_room().begin());
      parser.advance(direct.size());
    }
    pool.fail_next(random() % 8 == 0 ? 1 : 0);
    Bytes shared = rest.take_bytes(SIZE_MAX);
    do {
      stop = parser.parse(shared, sink);
    } while (stop == Stop::kPaused || stop == Stop::kNoMemory);
    FUZZ_CHECK(stop == Stop::kNotRds || shared.empty());
    FUZZ_CHECK(pool.live_messages() <= 1);
  }

  std::vector<tcp::TestFrame> expected;
  while (tcp::may_start_frame(tcp::bytes_of(whole))) {
    std::optional<tcp::TestFrame> frame = tcp::take_frame(whole);
    if (!frame) break;
    expected.push_back(std::move(*frame));
  }
  FUZZ_CHECK(sink.frames == expected);
  FUZZ_CHECK((stop == Stop::kNotRds) != tcp::may_start_frame(tcp::bytes_of(whole)));
}

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  const std::string small = tcp::data_frame(1, "") + tcp::data_frame(2, "hello") +
                            tcp::header_bytes({.ack = 2}) +
                            tcp::data_frame(3, std::string(300, 'x'));
  for (const std::string& stream :
       {small, tcp::map_frame(4000) + small, tcp::data_frame(1, std::string(17'000, 'y')) + small,
        small + std::string(tcp::kHttpRequest)}) {
    for (const char size : {'\5', '\13'}) {
      seeds.emplace_back().add(std::uint16_t{1}, size).add_bytes(tcp::bytes_of(stream));
    }
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("tcp_stream", {run, make_seeds, 2000});

}  // namespace
}  // namespace librds::fuzz::tcp_stream
