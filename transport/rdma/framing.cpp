#include "transport/rdma/framing.hpp"

#include <algorithm>
#include <utility>

namespace librds::rdma {
namespace {

bool is_same_frame(const wire::Header& a, const wire::Header& b) {
  return a.sequence == b.sequence && a.length == b.length && a.source_port == b.source_port &&
         a.destination_port == b.destination_port;
}

Bytes take_front(Bytes& bytes, std::size_t most) {
  const Bytes front = bytes.first(std::min(most, bytes.size()));
  bytes = bytes.subspan(front.size());
  return front;
}

}  // namespace

void FrameWriter::start(const wire::Header& header, MessageRef message) {
  frame_.header = header;
  frame_.message = std::move(message);
  start_next();
}

void FrameWriter::start_next() {
  written_ = 0;
  busy_ = true;
  header_written_ = false;
}

void FrameWriter::clear() {
  frame_.message.reset();
  busy_ = false;
}

std::size_t FrameWriter::write(MutableBytes room, Framing framing) {
  std::size_t size = 0;
  if (!std::exchange(header_written_, true) || framing == Framing::kPlain) {
    wire::encode(frame_.header, room.first<wire::kHeaderSize>());
    wire::add_checksum(room.first<wire::kHeaderSize>());
    size = wire::kHeaderSize;
  }
  const std::size_t count = std::min(frame_.header.length - written_, room.size() - size);
  if (count > 0) std::memcpy(&room[size], &frame_.message->payload()[written_], count);
  written_ += count;
  if (written_ == frame_.header.length) clear();
  return size + count;
}

FrameReader::Outcome FrameReader::read(Bytes& send, Framing framing, Received& frame) {
  if (framing == Framing::kPacked && partial_) return append(send, frame);
  if (send.size() < wire::kHeaderSize) return Outcome::kShortHeader;
  const wire::HeaderBytes header = take_front(send, wire::kHeaderSize).first<wire::kHeaderSize>();
  if (!wire::checksum_is_valid(header)) return Outcome::kBadChecksum;
  frame.header = wire::decode(header);
  frame.payload = {};
  frame.message.reset();
  if (frame.header.length > wire::kMaxReceivePayload) return Outcome::kTooLong;
  if (framing == Framing::kPacked) return begin(send, frame);
  // Like the kernel, ignores what a fragment has beyond its share.
  Bytes payload = std::exchange(send, {});
  return read_fragment(take_front(payload, kFragmentSize), frame);
}

FrameReader::Outcome FrameReader::read_fragment(Bytes payload, Received& frame) {
  // A kernel can send an ack between two fragments.
  if (frame.header.is_ack_only()) return Outcome::kFrame;
  if (partial_ && !is_same_frame(header_, frame.header)) return Outcome::kForeignFragment;
  const std::size_t missing = frame.header.length - (partial_ ? filled_ : 0);
  if (payload.size() < std::min(missing, kFragmentSize)) return Outcome::kShortFragment;
  return partial_ ? append(payload, frame) : begin(payload, frame);
}

FrameReader::Outcome FrameReader::begin(Bytes& payload, Received& frame) {
  if (payload.size() >= frame.header.length) {
    frame.payload = take_front(payload, frame.header.length);
    return Outcome::kFrame;
  }
  partial_ = pool_.allocate(frame.header.length);
  if (!partial_) return Outcome::kNoMemory;
  header_ = frame.header;
  filled_ = 0;
  return append(payload, frame);
}

FrameReader::Outcome FrameReader::append(Bytes& payload, Received& frame) {
  const Bytes piece = take_front(payload, header_.length - filled_);
  if (!piece.empty()) std::memcpy(&partial_->storage()[filled_], piece.data(), piece.size());
  filled_ += piece.size();
  if (filled_ < header_.length) return Outcome::kNeedMore;
  frame = {header_, {}, std::move(partial_)};
  return Outcome::kFrame;
}

const char* describe(FrameReader::Outcome outcome) {
  switch (outcome) {
    case FrameReader::Outcome::kFrame: return "a whole frame";
    case FrameReader::Outcome::kNeedMore: return "part of a frame";
    case FrameReader::Outcome::kShortHeader: return "less than a header";
    case FrameReader::Outcome::kBadChecksum: return "a header with a bad checksum";
    case FrameReader::Outcome::kTooLong: return "a message longer than RDS allows";
    case FrameReader::Outcome::kShortFragment: return "a fragment that is too short";
    case FrameReader::Outcome::kForeignFragment: return "a fragment of another message";
    case FrameReader::Outcome::kNoMemory: return "a message that there was no memory for";
  }
  return "";
}

}  // namespace librds::rdma
