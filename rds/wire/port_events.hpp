// What librds peers tell each other for RDS_PORT_EVENTS.
//
// A watch is a control frame, so it goes ahead of the messages that it concerns, and is repeated on
// each link. An event is an ordinary message from the probe port to the probe port, so it outlasts
// a link and comes in order with the data. Only a peer that has sent a watch is sent events.
#pragma once

#include <optional>

#include "rds/wire/control.hpp"

namespace librds::wire {

// One socket's interest in a port of the other node.
struct PortPair {
  std::uint16_t watcher = 0;
  std::uint16_t watched = 0;

  // NOLINTNEXTLINE(*-use-nullptr): clang-tidy 14 misreads a defaulted comparison.
  friend auto operator<=>(const PortPair&, const PortPair&) = default;
};

struct WatchRequest {
  static WatchRequest decode(const Control& control) {
    const Bytes value = std::as_bytes(std::span(control.address.bytes));
    return {{load<std::uint16_t>(&value[0]), control.port}, load<std::uint32_t>(&value[2])};
  }

  Control encode(Control::Type type) const {
    Control control{type, ports.watched};
    const MutableBytes value = std::as_writable_bytes(std::span(control.address.bytes));
    store(&value[0], ports.watcher);
    store(&value[2], socket);
    return control;
  }

  PortPair ports;
  std::uint32_t socket = 0;  // From the last event, so that a new host can tell what was missed.
};

struct PortEvent {
  static constexpr std::uint32_t kSize = 13;

  // A later release may append to it.
  static std::optional<PortEvent> decode(Bytes from) {
    if (from.size() < kSize) return std::nullopt;
    return PortEvent{{load<std::uint16_t>(&from[0]), load<std::uint16_t>(&from[2])},
                     load<std::uint32_t>(&from[4]),
                     load<std::uint8_t>(&from[8]) != 0,
                     load<std::uint32_t>(&from[9])};
  }

  void encode(MutableBytes to) const {
    store(&to[0], ports.watcher);
    store(&to[2], ports.watched);
    store(&to[4], dropped);
    to[8] = std::byte{is_bound};
    store(&to[9], socket);
  }

  PortPair ports;
  std::uint32_t dropped = 0;
  bool is_bound = false;
  std::uint32_t socket = 0;  // Tells the port's socket from its earlier ones. 0 if there is none.
};

}  // namespace librds::wire
