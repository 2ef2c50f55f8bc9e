// RDMA reassembly, plain and packed. Each frame that is read also survives being written again.
#include "tests/fuzz/fuzzer.hpp"
#include "transport/rdma/framing.hpp"

namespace librds::fuzz::rdma_frames {
namespace {

using rdma::Framing;
using Outcome = rdma::FrameReader::Outcome;
using Send = std::vector<std::byte>;

constexpr std::size_t kChecksumAt = 30;

// Adds the frame's SENDs; a packed one fills up the last that is there.
void write_frame(const wire::Header& header, Bytes payload, Framing framing,
                 std::vector<Send>& sends) {
  MessagePool pool;
  MessageRef message = pool.allocate(payload.size());
  std::ranges::copy(payload, message->storage().begin());
  rdma::FrameWriter writer;
  writer.start(header, std::move(message));
  const std::size_t most = framing == Framing::kPlain ? rdma::kMaxSendSize : rdma::kMaxPackedSize;
  while (writer.busy()) {
    if (framing == Framing::kPlain || sends.empty() ||
        sends.back().size() + wire::kHeaderSize > most) {
      sends.emplace_back();
    }
    Send& send = sends.back();
    const std::size_t used = send.size();
    send.resize(most);
    send.resize(used + writer.write(MutableBytes(send).subspan(used), framing));
  }
}

// Returns the number of frames before the first fault.
int read_frames(const std::vector<Send>& sends, Framing framing, auto take) {
  MessagePool pool;
  rdma::FrameReader reader(pool);
  int count = 0;
  for (Bytes send : sends) {
    do {
      const std::size_t before = send.size();
      rdma::FrameReader::Received frame;
      const Outcome outcome = reader.read(send, framing, frame);
      if (outcome != Outcome::kFrame && outcome != Outcome::kNeedMore) return count;
      FUZZ_CHECK(send.size() < before || before == 0);
      if (outcome == Outcome::kNeedMore) continue;
      const Bytes payload = frame.message ? frame.message->payload() : frame.payload;
      FUZZ_CHECK(payload.size() == frame.header.length);
      FUZZ_CHECK(payload.size() <= wire::kMaxReceivePayload);
      take(frame.header, payload);
      ++count;
    } while (!send.empty());
  }
  return count;
}

void run(Input input) {
  const std::uint8_t variant = input.take();
  const Framing framing = (variant & 1) != 0 ? Framing::kPacked : Framing::kPlain;
  std::vector<Send> sends;
  while (!input.empty()) {
    Send& send =
        sends.emplace_back(input.take_copy(input.take<std::uint16_t>() % (rdma::kMaxSendSize + 1)));
    // Or the checksum would stop nearly every change to a header.
    if ((variant & 2) != 0 && send.size() >= wire::kHeaderSize) {
      send[kChecksumAt] = send[kChecksumAt + 1] = {};
    }
  }
  read_frames(sends, framing, [&](const wire::Header& header, Bytes payload) {
    const Framing other = (variant & 4) != 0 ? Framing::kPacked : Framing::kPlain;
    std::vector<Send> again;
    write_frame(header, payload, other, again);
    const int count = read_frames(again, other, [&](const wire::Header& same, Bytes copy) {
      FUZZ_CHECK(same == header && std::ranges::equal(copy, payload));
    });
    FUZZ_CHECK(count == 1);
  });
}

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  for (std::uint8_t variant = 0; variant < 8; ++variant) {
    for (const std::uint32_t largest : {100, 4097, 8192}) {
      std::vector<Send> sends;
      for (const std::uint32_t length : {5U, 0U, largest, 1U}) {
        write_frame({length + 1, 0, length, 4000, 4001}, Send(length, std::byte{'x'}),
                    (variant & 1) != 0 ? Framing::kPacked : Framing::kPlain, sends);
      }
      Seed& seed = seeds.emplace_back().add(variant);
      for (const Send& send : sends)
        seed.add(static_cast<std::uint16_t>(send.size())).add_bytes(send);
    }
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("rdma_frames", {run, make_seeds, 3000});

}  // namespace
}  // namespace librds::fuzz::rdma_frames
