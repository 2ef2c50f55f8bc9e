// Finds the frames in a stream of bytes, however it was cut. It does no I/O.
//
// A frame that lies whole in the input is handed on where it lies. One that does not is gathered
// in a message from the pool, into which the rest of it can be received directly.
#pragma once

#include <array>

#include "rds/core/message.hpp"
#include "rds/wire/header.hpp"

namespace librds::tcp {

class FrameSink {
 public:
  enum class Reply : std::uint8_t { kTaken, kTakenButPause, kNoMemory, kNotRds };

  virtual Reply take_frame(const wire::Header& header, Bytes payload) = 0;
  virtual Reply take_frame(const wire::Header& header, const MessageRef& payload) = 0;

 protected:
  ~FrameSink() = default;
};

// False as soon as the first bytes of a header show a length above the limit.
bool may_start_frame(Bytes start);

class FrameParser {
 public:
  enum class Stop : std::uint8_t {
    kNeedsInput,
    kPaused,    // Call again with what is left of the input, even if that is nothing.
    kNoMemory,  // Call again in the same way, after a pause.
    kNotRds,    // The stream is of no further use.
  };

  explicit FrameParser(MessagePool& pool, std::uint8_t path = 0) : pool_(pool), path_(path) {}

  // Advances `input` past all that it has used.
  Stop parse(Bytes& input, FrameSink& sink);

  // Where the stream's next bytes belong, or empty. After filling some of it, call `advance` and
  // then `parse`.
  MutableBytes payload_room();
  void advance(std::size_t count) { payload_size_ += count; }

  bool is_inside_frame() const { return header_size_ > 0; }
  Bytes header_so_far() const { return Bytes(header_).first(header_size_); }
  bool has_seen_frame() const { return has_seen_frame_; }
  // The payload length of the latest frame that had a payload.
  std::uint32_t last_payload_length() const { return last_payload_length_; }
  std::size_t header_bytes_due() const { return wire::kHeaderSize - header_size_; }
  std::size_t payload_bytes_due() const { return payload_length_ - payload_size_; }

 private:
  Stop parse_whole_frames(Bytes& input, FrameSink& sink);
  Stop gather(Bytes& input);
  bool grow_payload();
  Stop hand_on_gathered(FrameSink& sink);
  Stop note_taken(std::uint32_t length, FrameSink::Reply reply);

  MessagePool& pool_;
  std::uint8_t path_;
  std::array<std::byte, wire::kHeaderSize> header_{};
  std::size_t header_size_ = 0;
  MessageRef payload_;
  std::size_t payload_size_ = 0;
  std::uint32_t payload_length_ = 0;
  std::uint32_t last_payload_length_ = 0;
  bool has_seen_frame_ = false;
};

}  // namespace librds::tcp
