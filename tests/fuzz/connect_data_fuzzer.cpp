// The private data of RDMA connect requests, replies and rejects.
#include "tests/fuzz/fuzzer.hpp"
#include "transport/rdma/connect_data.hpp"

namespace librds::fuzz::connect_data {
namespace {

constexpr std::array<std::uint16_t, 4> kVersions{0x0301, 0x0400, 0x0401, 0x0500};

void run(Input input) {
  const std::vector<std::byte> bytes = input.take_copy(SIZE_MAX);
  for (const bool is_ipv4 : {false, true}) {
    const rdma::ConnectData data = rdma::decode_connect_data(bytes, is_ipv4);
    if (data.is_absent()) {
      FUZZ_CHECK(data == rdma::ConnectData{});
    } else if (data.source.is_ipv4() == is_ipv4) {
      FUZZ_CHECK(rdma::decode_connect_data(rdma::encode(data).bytes(), is_ipv4) == data);
    }
    for (const std::uint16_t highest : kVersions) {
      const std::optional<std::uint16_t> agreed = rdma::negotiate_version(data, highest);
      FUZZ_CHECK(!agreed || (*agreed >= rdma::kVersion31 && *agreed <= highest));
    }
  }
  const std::optional<std::int32_t> value = rdma::decode_reject_value(bytes);
  FUZZ_CHECK(value.has_value() == (bytes.size() >= sizeof *value));
  if (!value || *value == -1) FUZZ_CHECK(rdma::suggests_older_version(bytes) == !value);
}

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  for (const char* text : {"10.0.0.1", "fd00::1"}) {
    const Address address = *Address::parse(text);
    for (const std::uint16_t version : kVersions) {
      seeds.emplace_back().add_bytes(
          rdma::encode(rdma::make_connect_data(address, address, version, 37)).bytes());
    }
  }
  seeds.emplace_back().add(rdma::encode(rdma::Refusal::kVersion));
  seeds.emplace_back().add(rdma::encode(rdma::Refusal::kNotNow));
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("connect_data", {run, make_seeds, 20'000});

}  // namespace
}  // namespace librds::fuzz::connect_data
