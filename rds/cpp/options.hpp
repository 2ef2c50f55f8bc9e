// Part of <rds/rds.hpp>: what the calls of a Socket are told.
#ifndef LIBRDS_CPP_OPTIONS_HPP
#define LIBRDS_CPP_OPTIONS_HPP

#include <rds/rds.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <rds/cpp/address.hpp>
#include <rds/cpp/lasting_bytes.hpp>
#include <tuple>
#include <variant>

namespace rds {

enum class Transport {
  kAuto = RDS_TRANS_NONE,
  kRdma = RDS_TRANS_IB,
  kTcp = RDS_TRANS_TCP,
  kLoop = RDS_TRANS_LOOP,  // It can be reported, but not chosen.
};

struct OpenOptions {
  Transport transport = Transport::kAuto;
  // Port 0 picks a free port between these two, both included.
  std::uint16_t first_port = 2;
  std::uint16_t last_port = 65535;
};

// Names a region of a peer's memory.
enum class Cookie : std::uint64_t {};

// What a send can do besides delivering its message. The local memory of an operation has to stay
// valid until its Completion, and a zero-copy payload unchanged until its id is released.
struct Share {
  Cookie cookie;
};
struct ZeroCopy {
  std::uint32_t id;
};
struct Read {
  Cookie from;
  Buffer into;
  std::uint64_t offset = 0;
};
struct Write {
  Cookie to;
  detail::LastingBytes data;
  std::uint64_t offset = 0;
};
struct FetchAdd {
  Cookie at;
  std::uint64_t add;
  std::uint64_t* old_value;
  std::uint64_t offset = 0;
};
struct CompareSwap {
  Cookie at;
  std::uint64_t compare;
  std::uint64_t swap;
  std::uint64_t* old_value;
  std::uint64_t offset = 0;
};

struct SendOptions {
  std::variant<std::monostate, Share, ZeroCopy, Read, Write, FetchAdd, CompareSwap> operation{};
  std::uint64_t token = 0;  // Identifies the operation in its Completion.
  bool notify = true;       // The operation yields a Completion.
  bool fence = true;        // The message waits until the operation has finished.
  bool silent = false;      // With an empty payload, no message follows the operation.
  bool wait = true;         // Otherwise, fail with EAGAIN or ENOBUFS.
};

struct ReceiveOptions {
  bool peek = false;  // A datagram stays queued.
  bool wait = true;   // Otherwise, fail with EAGAIN.
  // In place of the socket's own receive timeout. A longer wait fails with ETIMEDOUT.
  std::optional<std::chrono::milliseconds> timeout{};

  // `auto [peek, wait] = options` names these two, however many members follow them.
  template <std::size_t Index>
  bool& get() {
    return Index == 0 ? peek : wait;
  }
  template <std::size_t Index>
  const bool& get() const {
    return Index == 0 ? peek : wait;
  }
};

// One message of a batch. It keeps a temporary alive, and only points at any other data.
struct Outgoing {
  Address to;
  detail::KeptBytes data;
};

}  // namespace rds

template <>
struct std::tuple_size<rds::ReceiveOptions> : std::integral_constant<std::size_t, 2> {};
template <std::size_t Index>
struct std::tuple_element<Index, rds::ReceiveOptions> : std::type_identity<bool> {};

#endif  // LIBRDS_CPP_OPTIONS_HPP
