// Part of <rds/rds.hpp>: memory that is read after the call that names it, when temporaries have
// gone.
#ifndef LIBRDS_CPP_LASTING_BYTES_HPP
#define LIBRDS_CPP_LASTING_BYTES_HPP

#include <cstdint>
#include <memory>
#include <rds/cpp/bytes.hpp>
#include <rds/cpp/error.hpp>
#include <tuple>

namespace rds {

namespace detail {

// An array of constant characters is left to the constructors for literals, and a Target to its
// own.
template <typename Source, typename Target>
concept SourceOf =
    !std::is_same_v<std::remove_cvref_t<Source>, Target> &&
    !std::is_same_v<std::remove_cvref_t<Source>, Bytes> &&
    !std::is_same_v<std::remove_extent_t<std::remove_reference_t<Source>>, const char> &&
    std::is_convertible_v<Source, Bytes>;

// A temporary that is not known to be a view, and so may take its bytes with it.
template <typename Source>
concept MayExpire = !std::is_lvalue_reference_v<Source> && !PointsAtBytes<std::remove_cv_t<Source>>;

template <typename Type>
inline constexpr bool kShowsThatItOwns =
    !std::is_trivially_destructible_v<Type> || std::is_array_v<Type>;
template <typename Value, std::size_t Size>
inline constexpr bool kShowsThatItOwns<std::array<Value, Size>> = true;

// A temporary such as a string or an array, which is sure to take its bytes with it.
template <typename Source>
concept ExpiringContainer =
    MayExpire<Source> && Flat<Source> && kShowsThatItOwns<std::remove_cv_t<Source>>;

inline Bytes to_bytes(Bytes bytes) { return bytes; }

template <typename Object>
bool lies_within(const Object& object, Bytes bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(std::addressof(object));
  return bytes.size != 0 && reinterpret_cast<std::uintptr_t>(bytes.data) - start < sizeof object;
}

// Bytes that outlast the call. A temporary container does not convert to this, and any other
// temporary throws if the bytes are a part of it.
struct LastingBytes : Bytes {
  LastingBytes() = default;
  template <std::size_t Size>
  consteval LastingBytes(const char (&literal)[Size]) : Bytes(literal) {}
  template <std::integral Size>
  LastingBytes(StartOfBytes start, Size bytes) : Bytes(start, bytes) {}
  LastingBytes(Bytes bytes) : Bytes(bytes) {}
  template <SourceOf<LastingBytes> Source, typename = std::enable_if_t<!ExpiringContainer<Source>>>
  LastingBytes(Source&& source) : Bytes(to_bytes(static_cast<Source&&>(source))) {
    if (MayExpire<Source> && lies_within(source, *this)) {
      check(fail(EINVAL, "the data is in a temporary, and has to last until its Completion"));
    }
  }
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
  KeptBytes(StartOfBytes start, Size bytes) : Bytes(start, bytes) {}
  KeptBytes(Bytes bytes) : Bytes(bytes) {}
  template <SourceOf<KeptBytes> Source>
  KeptBytes(Source&& source) {  // NOLINT(bugprone-forwarding-reference-overload)
    using Object = std::remove_cvref_t<Source>;
    Bytes& bytes = *this;
    // A class that derives from Bytes would still point at its old self after a move.
    if constexpr (MayExpire<Source> && std::is_constructible_v<Object, Source> &&
                  !std::is_base_of_v<Bytes, Object>) {
      auto kept = std::make_shared<Object>(std::forward<Source>(source));
      bytes = to_bytes(static_cast<Source&&>(*kept));
      owner_ = AnyOwner(std::move(kept));
    } else {
      bytes = to_bytes(static_cast<Source&&>(source));
      // Without a destructor, an object can own no bytes but those within it.
      const bool may_own = !std::is_trivially_destructible_v<Object> || lies_within(source, bytes);
      if (MayExpire<Source> && may_own) copy_bytes();
    }
  }

  // For `auto [pointer, size] = outgoing.data`, which the private member would forbid.
  template <std::size_t Index>
  auto& get() {
    return std::get<Index>(std::tie(data, size));
  }
  template <std::size_t Index>
  auto& get() const {
    return std::get<Index>(std::tie(data, size));
  }

 private:
  void copy_bytes() {
    const auto* start = static_cast<const std::byte*>(data);
    auto copy = std::make_shared<std::vector<std::byte>>(start, start + size);
    data = copy->data();
    owner_ = AnyOwner(std::move(copy));
  }

  AnyOwner owner_;
};

}  // namespace detail

}  // namespace rds

template <>
struct std::tuple_size<rds::detail::KeptBytes> : std::integral_constant<std::size_t, 2> {};
template <std::size_t Index>
struct std::tuple_element<Index, rds::detail::KeptBytes>
    : std::tuple_element<Index, std::tuple<const void*, std::size_t>> {};

#endif  // LIBRDS_CPP_LASTING_BYTES_HPP
