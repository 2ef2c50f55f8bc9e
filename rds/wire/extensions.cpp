#include "rds/wire/extensions.hpp"

#include <bit>

namespace librds::wire {
namespace {

enum Type : std::uint8_t {
  kRdma = 2,
  kRdmaDestination = 3,
  kPaths = 5,
  kGeneration = 6,
  kCapabilities = 7,
  // Kernels stop parsing at a type of 16 or more.
  kGreeting = 0x80,
  kOrigin = 0x81,
  kWritten = 0x82,
};

constexpr std::size_t kGreetingSize = sizeof(Greeting::features) + sizeof(Greeting::incarnation);
constexpr std::size_t kOriginSize = 2;
static_assert(1 + kGreetingSize + 1 + kOriginSize == sizeof(ExtensionArea));

// 0 for the end of the list and for an unknown type.
std::size_t value_size(std::uint8_t type) {
  static constexpr std::array<std::uint8_t, 10> kSizes{0, 4, 4, 8, 8, 2, 4, 4, 1, 8};
  if (type == kGreeting) return kGreetingSize;
  if (type == kOrigin) return kOriginSize;
  if (type == kWritten) return sizeof(Written);
  return type < kSizes.size() ? kSizes[type] : 0;
}

class Writer {
 public:
  void add(Type type, std::unsigned_integral auto... fields) {
    if (used_ + 1 + value_size(type) > area_.size()) return;
    area_[used_++] = std::byte{type};
    ((store(&area_[used_], fields), used_ += sizeof fields), ...);
  }
  const ExtensionArea& area() const { return area_; }

 private:
  ExtensionArea area_{};
  std::size_t used_ = 0;
};

}  // namespace

std::uint16_t origin_of(const Address& address) {
  const auto bytes = std::bit_cast<ExtensionArea>(address.bytes);
  std::uint16_t digest = 0;
  // The factor is odd, so no difference in any one pair of bytes is lost.
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    digest = static_cast<std::uint16_t>(digest * 40503U + load<std::uint16_t>(&bytes[at]));
  }
  return digest;
}

Extensions decode_extensions(const ExtensionArea& area) {
  Extensions found;
  for (std::size_t at = 0; at < area.size();) {
    const auto type = static_cast<std::uint8_t>(area[at++]);
    const std::size_t size = value_size(type);
    if (size == 0 || at + size > area.size()) break;
    const std::byte* value = &area[at];
    at += size;
    switch (type) {
      case kRdma: found.rdma_key = load<std::uint32_t>(value); break;
      // The key comes first on the wire, and is the low half of a cookie.
      case kRdmaDestination: found.rdma_cookie = std::rotl(load<std::uint64_t>(value), 32); break;
      case kPaths: found.paths = load<std::uint16_t>(value); break;
      case kGeneration: found.generation = load<std::uint32_t>(value); break;
      case kGreeting:
        found.greeting = Greeting{load<std::uint32_t>(value), load<std::uint64_t>(value + 4)};
        break;
      case kOrigin: found.origin = load<std::uint16_t>(value); break;
      case kWritten:
        found.written = Written{load<std::uint32_t>(value), load<std::uint32_t>(value + 4)};
        break;
      default: break;
    }
  }
  return found;
}

ExtensionArea encode_extensions(const Extensions& extensions) {
  Writer writer;
  if (extensions.rdma_key) writer.add(kRdma, *extensions.rdma_key);
  if (extensions.rdma_cookie) writer.add(kRdmaDestination, std::rotl(*extensions.rdma_cookie, 32));
  if (extensions.paths) writer.add(kPaths, *extensions.paths);
  if (extensions.generation) writer.add(kGeneration, *extensions.generation);
  if (extensions.capabilities) writer.add(kCapabilities, *extensions.capabilities);
  if (extensions.greeting) {
    writer.add(kGreeting, extensions.greeting->features, extensions.greeting->incarnation);
  }
  if (extensions.origin) writer.add(kOrigin, *extensions.origin);
  if (extensions.written) {
    writer.add(kWritten, extensions.written->address, extensions.written->size);
  }
  return writer.area();
}

}  // namespace librds::wire
