// How frames map onto SENDs, in both directions.
//
// Plain framing is the kernel's: each SEND holds the header and the next 4096 bytes of the payload.
// Packed framing cuts the stream of frames (header, payload, header, ...) into SENDs of up to 4096
// bytes, anywhere but inside a header. Small frames then share a SEND, and a SEND fits one packet.
#pragma once

#include <cstdint>

#include "rds/core/connection.hpp"
#include "rds/wire/header.hpp"

namespace librds::rdma {

inline constexpr std::size_t kFragmentSize = 4096;
inline constexpr std::size_t kMaxSendSize = wire::kHeaderSize + kFragmentSize;
inline constexpr std::size_t kMaxPackedSize = 4096;

enum class Framing : std::uint8_t { kPlain, kPacked };

class FrameWriter {
 public:
  // The message is null if there is no payload.
  void start(const wire::Header& header, MessageRef message);
  // A connection can fill in the next frame right here, while the writer is not busy.
  Frame& next() { return frame_; }
  void start_next();
  // Whether any of the frame is still to be written.
  bool busy() const { return busy_; }
  const wire::Header& header() const { return frame_.header; }
  Bytes payload() const { return frame_.message ? frame_.message->payload() : Bytes(); }
  void clear();

  // Writes the next part of the frame and returns its size. The room is kMaxSendSize for plain
  // framing, and at least a header's for packed.
  std::size_t write(MutableBytes room, Framing framing);

 private:
  Frame frame_;
  std::size_t written_ = 0;
  bool busy_ = false;
  bool header_written_ = false;
};

// It is safe on any input. After an outcome other than kFrame and kNeedMore, the link has to be
// dropped.
class FrameReader {
 public:
  enum class Outcome : std::uint8_t {
    kFrame,
    kNeedMore,
    kShortHeader,
    kBadChecksum,
    kTooLong,
    kShortFragment,
    kForeignFragment,
    kNoMemory,
  };

  struct Received {
    wire::Header header;
    Bytes payload;       // Points into the SEND, if the frame came in a single one.
    MessageRef message;  // Holds the payload of a frame that took several SENDs.
  };

  explicit FrameReader(MessagePool& pool) : pool_(pool) {}

  // Takes bytes off the front of one SEND. Call it again while any are left.
  Outcome read(Bytes& send, Framing framing, Received& frame);
  void clear() { partial_.reset(); }

 private:
  Outcome begin(Bytes& payload, Received& frame);
  Outcome append(Bytes& payload, Received& frame);
  Outcome read_fragment(Bytes payload, Received& frame);

  MessagePool& pool_;
  wire::Header header_;
  MessageRef partial_;
  std::size_t filled_ = 0;
};

// Such as "a bad checksum".
const char* describe(FrameReader::Outcome outcome);

}  // namespace librds::rdma
