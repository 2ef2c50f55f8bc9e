// Part of <rds/rds.hpp>: the memory that a call sends or fills.
#ifndef LIBRDS_CPP_BYTES_HPP
#define LIBRDS_CPP_BYTES_HPP

#include <sys/uio.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace rds {

struct Bytes;
struct Buffer;

namespace detail {

template <typename Range>
using Element = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

// Such a value only points at bytes, so a peer could do nothing with a copy of it.
template <typename Value>
concept PointsAtBytes = std::ranges::borrowed_range<Value> || std::is_same_v<Value, iovec> ||
    std::is_same_v<Value, char*> || std::is_same_v<Value, const char*> ||
    std::is_same_v<Value, Bytes> || std::is_same_v<Value, Buffer>;

// A range whose elements are the very bytes to send or to fill.
template <typename Range>
concept Flat = std::is_trivially_copyable_v<Element<Range>> &&
    !PointsAtBytes<std::remove_cv_t<Element<Range>>>;

// A pointer that comes with a size in bytes. It cannot point at parts, as in {views, 2}, because
// their pointers would be sent. Pass the parts themselves, as in std::span(views, 2).
struct StartOfBytes {
  StartOfBytes(const void* start) : pointer(start) {}
  template <typename Value, typename = std::enable_if_t<!std::is_void_v<Value>>,
            typename = std::enable_if_t<!Flat<std::span<Value>>>>
  StartOfBytes(const Value* parts) = delete;

  const void* pointer;
};

}  // namespace detail

// Memory to read: a string literal without its NUL; a span, string, vector or array; or a pointer
// and a size in bytes. Like a string_view, it does not own the memory.
struct Bytes {
  Bytes() = default;
  template <std::size_t Size>
  consteval Bytes(const char (&literal)[Size])
      : data(literal), size(literal[Size - 1] ? Size : Size - 1) {}
  template <detail::Flat Range>
  Bytes(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): Bytes is not Flat.
      : data(std::data(range)), size(std::size(range) * sizeof(detail::Element<Range>)) {}
  template <std::integral Size>
  Bytes(detail::StartOfBytes start, Size bytes)
      : data(start.pointer), size(static_cast<std::size_t>(bytes)) {}

  const void* data = nullptr;
  std::size_t size = 0;
};

// Memory to fill: a span, string, vector or array, which has to outlive its use.
struct Buffer : std::span<std::byte> {
  Buffer() = default;
  template <
      detail::Flat Range, typename Element = detail::Element<Range>,
      typename = std::enable_if_t<!std::is_const_v<Element> && std::ranges::borrowed_range<Range>>>
  Buffer(Range&& range)
      : span(std::as_writable_bytes(std::span<Element>(std::data(range), std::size(range)))) {}
};

namespace detail {

template <typename Range>
concept RangeOfParts = std::is_same_v<std::remove_cv_t<Element<Range>>, iovec> ||
                       std::is_convertible_v < Element<Range>
&, Bytes > ;

// The parts of one message: Bytes in braces, or a range of iovec or of anything that converts to
// Bytes. It is only ever a parameter, so temporaries among the parts outlive it.
class Parts {
 public:
  Parts(std::initializer_list<Bytes> parts) { add_all(parts); }
  template <RangeOfParts Range>
  Parts(Range&& parts) {  // NOLINT(bugprone-forwarding-reference-overload): Parts is no range.
    add_all(parts);
  }

  std::span<const iovec> pieces() const { return {many_.empty() ? few_ : many_.data(), count_}; }

 private:
  static iovec piece(const iovec& part) { return part; }
  static iovec piece(Bytes part) { return {const_cast<void*>(part.data), part.size}; }

  template <typename Range>
  void add_all(Range& parts) {
    count_ = std::size(parts);
    if (count_ > std::size(few_)) many_.resize(count_);
    iovec* pieces = many_.empty() ? few_ : many_.data();
    for (std::size_t i = 0; i < count_; ++i) pieces[i] = piece(std::data(parts)[i]);
  }

  iovec few_[8];
  std::vector<iovec> many_;
  std::size_t count_ = 0;
};

}  // namespace detail

}  // namespace rds

#endif  // LIBRDS_CPP_BYTES_HPP
