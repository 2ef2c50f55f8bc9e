// Control frames, which only librds peers that have both offered Feature::kControlFrames exchange.
//
// A control frame is a header with the flag kControl. Its source port holds the type, its
// destination port the RDS port that it concerns, and its extension area an address. It takes no
// sequence number and is never sent again. A receiver skips a type that it does not know, together
// with any payload.
#pragma once

#include <bit>
#include <cstdint>

#include "rds/base/address.hpp"
#include "rds/wire/header.hpp"

namespace librds::wire {

struct Control {
  enum class Type : std::uint16_t {
    kOwnAddress = 1,   // The address that the sender believes it has
    kPeerAddress = 2,  // The address that the sender believes the receiver has
    kPortCongested = 3,
    kPortClear = 4,
    kClosingIdle = 5,  // The sender ends the link to save a descriptor. Nobody need call back.
    // In place of a greeting: another node behind the same NAT gateway, whose address this
    // carries, has the connection.
    kAddressTaken = 6,
    // port_events.hpp has these. The first two also say what the sender last heard of the port.
    kWatchBoundPort = 7,
    kWatchClosedPort = 8,
    kUnwatchPort = 9,
    // These go on the first path, with the index of a further one as their port.
    kPathWanted = 10,  // The sender would open a link for it, once the receiver is ready.
    kPathReady = 11,   // The sender expects that link, and the receiver is to open it.
    kPathRefused = 12,
    // Follows a silent write, with the extensions that its message would have had.
    kSilentWrite = 16,
  };

  Type type{};
  std::uint16_t port = 0;
  Address address;

  friend bool operator==(const Control&, const Control&) = default;
};

static_assert(sizeof(ExtensionArea) == sizeof(Address::bytes));

inline Header encode_control(const Control& control) {
  return {.source_port = static_cast<std::uint16_t>(control.type),
          .destination_port = control.port,
          .flags = kControl,
          .extensions = std::bit_cast<ExtensionArea>(control.address.bytes)};
}

inline Control decode_control(const Header& header) {
  return {static_cast<Control::Type>(header.source_port),
          header.destination_port,
          {std::bit_cast<decltype(Address::bytes)>(header.extensions)}};
}

}  // namespace librds::wire
