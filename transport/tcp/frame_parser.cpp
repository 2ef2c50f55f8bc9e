#include "transport/tcp/frame_parser.hpp"

#include <algorithm>

#include "rds/wire/congestion_map.hpp"

namespace librds::tcp {
namespace {

// Moves as much as fits, and returns how much that was.
std::size_t move_bytes(Bytes& from, MutableBytes to) {
  const std::size_t count = std::min(from.size(), to.size());
  std::copy_n(from.begin(), count, to.begin());
  from = from.subspan(count);
  return count;
}

}  // namespace

bool may_start_frame(Bytes start) {
  std::array<std::byte, wire::kHeaderSize> padded{};
  move_bytes(start, padded);
  return wire::decode(padded).length <= wire::kMaxReceivePayload;
}

FrameParser::Stop FrameParser::parse(Bytes& input, FrameSink& sink) {
  while (true) {
    if (!is_inside_frame()) {
      const Stop stop = parse_whole_frames(input, sink);
      if (stop != Stop::kNeedsInput || input.empty()) return stop;
    }
    Stop stop = gather(input);
    if (stop != Stop::kNeedsInput || header_bytes_due() + payload_bytes_due() > 0) return stop;
    stop = hand_on_gathered(sink);
    if (stop != Stop::kNeedsInput) return stop;
  }
}

MutableBytes FrameParser::payload_room() {
  return payload_ ? payload_->storage().subspan(payload_size_) : MutableBytes{};
}

FrameParser::Stop FrameParser::parse_whole_frames(Bytes& input, FrameSink& sink) {
  while (input.size() >= wire::kHeaderSize) {
    const wire::Header header = wire::decode(input.first<wire::kHeaderSize>());
    if (header.length > wire::kMaxReceivePayload) return Stop::kNotRds;
    if (header.length > input.size() - wire::kHeaderSize) break;
    const FrameSink::Reply reply =
        sink.take_frame(header, input.subspan(wire::kHeaderSize, header.length));
    if (reply == FrameSink::Reply::kNoMemory) return Stop::kNoMemory;
    if (reply == FrameSink::Reply::kNotRds) return Stop::kNotRds;
    input = input.subspan(wire::kHeaderSize + header.length);
    if (note_taken(header.length, reply) == Stop::kPaused) return Stop::kPaused;
  }
  return Stop::kNeedsInput;
}

FrameParser::Stop FrameParser::gather(Bytes& input) {
  if (header_bytes_due() > 0) {
    header_size_ += move_bytes(input, MutableBytes(header_).subspan(header_size_));
    if (!may_start_frame(Bytes(header_).first(header_size_))) return Stop::kNotRds;
    if (header_bytes_due() > 0) return Stop::kNeedsInput;
    payload_length_ = wire::decode(header_).length;
  }
  while (payload_bytes_due() > 0) {
    if (payload_room().empty() && !grow_payload()) return Stop::kNoMemory;
    if (input.empty()) break;
    payload_size_ += move_bytes(input, payload_room());
  }
  return Stop::kNeedsInput;
}

// Until a stream has shown one whole frame, the length in its header is not trusted: memory grows
// only with the bytes that really come.
bool FrameParser::grow_payload() {
  const std::size_t earned = std::max(wire::kCongestionMapSize, 2 * payload_size_);
  MessageRef larger = pool_.allocate(
      has_seen_frame_ ? payload_length_ : std::min<std::size_t>(payload_length_, earned), path_);
  if (!larger) return false;
  if (payload_) copy_bytes(payload_->payload(), larger->storage().data());
  payload_ = std::move(larger);
  return true;
}

FrameParser::Stop FrameParser::hand_on_gathered(FrameSink& sink) {
  const wire::Header header = wire::decode(header_);
  const FrameSink::Reply reply =
      payload_ ? sink.take_frame(header, payload_) : sink.take_frame(header, Bytes{});
  if (reply == FrameSink::Reply::kNoMemory) return Stop::kNoMemory;
  if (reply == FrameSink::Reply::kNotRds) return Stop::kNotRds;
  payload_.reset();
  header_size_ = payload_size_ = payload_length_ = 0;
  return note_taken(header.length, reply);
}

FrameParser::Stop FrameParser::note_taken(std::uint32_t length, FrameSink::Reply reply) {
  has_seen_frame_ = true;
  if (length > 0) last_payload_length_ = length;
  return reply == FrameSink::Reply::kTaken ? Stop::kNeedsInput : Stop::kPaused;
}

}  // namespace librds::tcp
