// Part of <rds/rds.hpp>: the memory that a call sends or fills.
#ifndef LIBRDS_CPP_BYTES_HPP
#define LIBRDS_CPP_BYTES_HPP

#include <sys/uio.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <memory>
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

// A temporary that takes its bytes with it, such as a std::string that a function has returned.
template <typename Range>
concept Expiring =
    Flat<Range> && !std::is_lvalue_reference_v<Range> && !std::ranges::borrowed_range<Range> &&
    !std::is_same_v<std::remove_cv_t<Range>, Buffer>;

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
  Bytes(const void* start, Size bytes) : data(start), size(static_cast<std::size_t>(bytes)) {}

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

// An array of constant characters is left to the constructors for literals.
template <typename Source>
concept SourceOfBytes =
    !std::is_base_of_v<Bytes, std::remove_cvref_t<Source>> &&
    !std::is_same_v<std::remove_extent_t<std::remove_reference_t<Source>>, const char> &&
    std::is_convertible_v<Source, Bytes>;

// Bytes that outlast the call. Whatever converts to Bytes converts to this, except a temporary.
struct LastingBytes : Bytes {
  LastingBytes() = default;
  template <std::size_t Size>
  consteval LastingBytes(const char (&literal)[Size]) : Bytes(literal) {}
  template <std::integral Size>
  LastingBytes(const void* start, Size bytes) : Bytes(start, bytes) {}
  LastingBytes(Bytes bytes) : Bytes(bytes) {}
  template <SourceOfBytes Source, typename = std::enable_if_t<!Expiring<Source>>>
  LastingBytes(Source&& source) : Bytes(as_bytes(std::forward<Source>(source))) {}

 private:
  static Bytes as_bytes(Bytes bytes) { return bytes; }
};

// Shares an object of any type, as a shared_ptr<const void> does. Unlike that, it can be empty in a
// constant expression, which is the only place where a literal can be told from another array.
class AnyOwner {
 public:
  using Shared = std::shared_ptr<const void>;

  AnyOwner() = default;
  explicit AnyOwner(Shared object) : shared_(new Shared(std::move(object))) {}
  AnyOwner(const AnyOwner& other) : shared_(other.shared_ ? new Shared(*other.shared_) : nullptr) {}
  constexpr AnyOwner(AnyOwner&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
  AnyOwner& operator=(AnyOwner other) noexcept {
    std::swap(shared_, other.shared_);
    return *this;
  }
  constexpr ~AnyOwner() {
    if (!std::is_constant_evaluated()) delete shared_;
  }

 private:
  Shared* shared_ = nullptr;
};

// Bytes for a later call, which take a temporary over and keep it alive.
class KeptBytes : public Bytes {
 public:
  KeptBytes() = default;
  template <std::size_t Size>
  consteval KeptBytes(const char (&literal)[Size]) : Bytes(literal) {}
  template <std::integral Size>
  KeptBytes(const void* start, Size bytes) : Bytes(start, bytes) {}
  KeptBytes(Bytes bytes) : Bytes(bytes) {}
  template <SourceOfBytes Source>
  KeptBytes(Source&& source) {  // NOLINT(bugprone-forwarding-reference-overload)
    Bytes& bytes = *this;
    if constexpr (Expiring<Source>) {
      auto kept = std::make_shared<std::remove_cv_t<Source>>(std::forward<Source>(source));
      bytes = *kept;
      owner_ = AnyOwner(std::move(kept));
    } else {
      bytes = std::forward<Source>(source);
    }
  }

 private:
  AnyOwner owner_;
};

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
