// Frames as strings, for tests that play a peer by hand.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rds/wire/congestion_map.hpp"
#include "rds/wire/header.hpp"

namespace librds::tcp {

using Texts = std::vector<std::string>;

inline constexpr std::uint16_t kDataPort = 4000;
inline constexpr std::string_view kHttpRequest =
    "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: test\r\nAccept: */*\r\n\r\n";

struct TestFrame {
  wire::Header header;
  std::string payload;

  friend bool operator==(const TestFrame&, const TestFrame&) = default;
};

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::string header_bytes(const wire::Header& header) {
  std::array<std::byte, wire::kHeaderSize> bytes{};
  wire::encode(header, bytes);
  return text_of(bytes);
}

inline std::string data_frame(std::uint64_t sequence, const std::string& payload,
                              std::uint8_t flags = 0) {
  const auto length = static_cast<std::uint32_t>(payload.size());
  return header_bytes({sequence, 0, length, kDataPort, kDataPort, flags}) + payload;
}

// Without a greeting, as from a kernel.
inline std::string map_frame(std::optional<std::uint16_t> congested_port = {}) {
  std::string map(wire::kCongestionMapSize, '\0');
  if (congested_port) map[*congested_port / 8] = static_cast<char>(1 << (*congested_port % 8));
  return header_bytes({.length = wire::kCongestionMapSize, .flags = wire::kCongestionMap}) + map;
}

// Removes the first frame from the bytes, if it is whole. Shares no code with the stream's parser.
inline std::optional<TestFrame> take_frame(std::string& bytes) {
  if (bytes.size() < wire::kHeaderSize) return std::nullopt;
  const wire::Header header = wire::decode(bytes_of(bytes).first<wire::kHeaderSize>());
  if (bytes.size() < wire::kHeaderSize + header.length) return std::nullopt;
  TestFrame frame{header, bytes.substr(wire::kHeaderSize, header.length)};
  bytes.erase(0, wire::kHeaderSize + header.length);
  return frame;
}

// Differs from every other number's, all along its length.
inline std::string payload_of(std::size_t number, std::size_t size) {
  std::string payload = std::to_string(number) + ":";
  while (payload.size() < size) payload += payload + std::to_string(payload.size());
  payload.resize(size);
  return payload;
}

}  // namespace librds::tcp
