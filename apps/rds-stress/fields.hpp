// Packed big-endian fields. A layout is written once, as a function that hands each field to a
// FieldWriter or a FieldReader.
#pragma once

#include <netinet/in.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace librds::tools::stress {

template <typename Field>
concept NumberField = std::is_integral_v<Field> || std::is_enum_v<Field>;

// Neither class checks bounds: the caller knows the layout's size.
class FieldWriter {
 public:
  explicit FieldWriter(std::span<std::byte> bytes) : next_(bytes.data()) {}

  void operator()(const auto&... fields) { (write(fields), ...); }
  void skip(std::size_t size) { next_ = std::fill_n(next_, size, std::byte{0}); }

 private:
  void write(NumberField auto field) {
    for (std::size_t place = sizeof field; place-- > 0;) {
      *next_++ = static_cast<std::byte>(static_cast<std::uint64_t>(field) >> 8 * place);
    }
  }
  void write(in_addr address) { write(ntohl(address.s_addr)); }
  void write(const in6_addr& address) {
    std::memcpy(next_, &address, sizeof address);
    next_ += sizeof address;
  }

  std::byte* next_;
};

class FieldReader {
 public:
  explicit FieldReader(std::span<const std::byte> bytes) : next_(bytes.data()) {}

  void operator()(auto&... fields) { (read(fields), ...); }
  void skip(std::size_t size) { next_ += size; }

 private:
  template <NumberField Field>
  void read(Field& field) {
    std::uint64_t value = 0;
    for (std::size_t place = 0; place < sizeof field; ++place) {
      value = value << 8 | static_cast<std::uint8_t>(*next_++);
    }
    field = static_cast<Field>(value);
  }
  void read(in_addr& address) {
    read(address.s_addr);
    address.s_addr = htonl(address.s_addr);
  }
  void read(in6_addr& address) {
    std::memcpy(&address, next_, sizeof address);
    next_ += sizeof address;
  }

  const std::byte* next_;
};

}  // namespace librds::tools::stress
