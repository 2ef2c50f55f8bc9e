#include "transport/tcp/record_layer.hpp"

#include <algorithm>
#include <cassert>

namespace librds::tcp {
namespace {

// RFC 8446, section 5.5, allows AES-GCM about three times as many records for each key. OpenSSL
// does not count them.
constexpr std::uint32_t kRecordsPerKey = 1 << 23;

}  // namespace

std::int64_t RecordLayer::receive(MutableBytes room) {
  if (input_.empty()) return -EAGAIN;
  const std::size_t count = std::min(room.size(), input_.size());
  copy_bytes(input_.first(count), room.data());
  input_ = input_.subspan(count);
  return static_cast<std::int64_t>(count);
}

// While decrypting, the session sends only its alert about a bad record. That is dropped, because
// the stream's reset tells the peer as much.
std::int64_t RecordLayer::send(Bytes bytes) {
  if (output_ == nullptr) return std::ssize(bytes);
  if (bytes.size() > output_->room_for_bytes()) return -ENOBUFS;
  output_->append_bytes(bytes);
  return std::ssize(bytes);
}

// A record has a fixed cost, so small pieces are joined. Others are encrypted from where they lie.
Bytes RecordLayer::next_record(Burst& frames, std::size_t most) {
  const auto bytes_of = [](const iovec& piece, std::size_t limit) {
    return Bytes(static_cast<const std::byte*>(piece.iov_base), std::min(piece.iov_len, limit));
  };
  const std::span<iovec> pieces = frames.unsent_pieces();
  if (pieces.size() == 1 || pieces[0].iov_len >= most) return bytes_of(pieces[0], most);
  std::byte* const start = buffer().get();
  std::byte* end = start;
  for (const iovec& piece : pieces) end = copy_bytes(bytes_of(piece, most - (end - start)), end);
  return {start, end};
}

bool RecordLayer::encrypt(Burst& frames, Burst& records) {
  output_ = &records;
  bool is_sound = true;
  while (is_sound && frames.unsent_size() > 0) {
    const std::size_t size = std::min(frames.unsent_size(), tls::kMaxRecordPayload);
    if (records.room_for_bytes() < size + tls::kMaxWriteOverhead) break;
    if (++records_written_ % kRecordsPerKey == 0) session_->change_key();
    is_sound = session_->write(*this, next_record(frames, size)) > 0;
    frames.mark_sent(size);
  }
  output_ = nullptr;
  return is_sound;
}

std::optional<RecordLayer::Plaintext> RecordLayer::decrypt(Bytes ciphertext,
                                                           MutableBytes own_room) {
  assert(ciphertext.size() <= Security::kMaxCiphertextRead);
  const MutableBytes shared(buffer().get(), Security::kPlaintextBufferSize);
  std::size_t in_own_room = 0;
  std::size_t in_shared = 0;
  input_ = ciphertext;
  bool has_unread = false;
  while (!input_.empty() || has_unread) {
    const bool is_own = in_own_room < own_room.size();
    const MutableBytes room = is_own ? own_room.subspan(in_own_room) : shared.subspan(in_shared);
    const std::int64_t count = session_->read(*this, room);
    if (count == tls::Session::kFailed) return std::nullopt;
    is_inside_record_ = count == -EAGAIN;
    // After the peer's notice that it closes, the end of the TCP stream comes next.
    if (count <= 0) break;
    has_stalled_in_record_ = false;
    (is_own ? in_own_room : in_shared) += count;
    has_unread = count == std::ssize(room) && session_->unread_size() > 0;
  }
  return Plaintext{in_own_room, shared.first(in_shared)};
}

}  // namespace librds::tcp
