#include "transport/tls/handshake_meter.hpp"

#include <algorithm>
#include <utility>

#include "transport/tls/tls.hpp"

namespace librds::tls {
namespace {

// The limit is several times the size of a hello with a post-quantum key share.
constexpr std::size_t kLargestHello = 8 << 10;
constexpr std::size_t kLargestHandshake = 64 << 10;

}  // namespace

bool HandshakeMeter::Framing::take(std::byte byte) {
  if (body_left > 0) {
    --body_left;
    return true;
  }
  if (header_taken == 0) type = byte;
  if (++header_taken > header_size - length_size) {
    length = length << 8 | std::to_integer<std::size_t>(byte);
  }
  if (header_taken == header_size) {
    header_taken = 0;
    body_left = std::exchange(length, 0);
  }
  return false;
}

bool HandshakeMeter::admit(Bytes received) {
  total_ += received.size();
  return total_ <= kLargestHandshake && std::ranges::all_of(received, [this](std::byte byte) {
           if (record_.take(byte) && record_.type == kHandshakeRecord) message_.take(byte);
           return message_.body_left <= kLargestHello;
         });
}

}  // namespace librds::tls
