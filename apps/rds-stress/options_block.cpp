#include "apps/rds-stress/options_block.hpp"

#include "apps/rds-stress/fields.hpp"

namespace librds::tools::stress {
namespace {

constexpr std::size_t kShortSize = 59;
constexpr std::size_t kVersionedSize = 77;
constexpr std::size_t kIpv6Size = 113;

struct Block {
  Parameters parameters;
  in_addr passive_ipv4{};
  in_addr active_ipv4{};
  in6_addr passive_ipv6{};
  in6_addr active_ipv6{};
};

void lay_out_block(auto fields, Block& block, std::size_t size) {
  Parameters& run = block.parameters;
  RdmaParameters& rdma = run.rdma;
  if (size >= kVersionedSize) fields.skip(kVersionFieldSize);
  fields(run.depth, run.request_size, run.ack_size, rdma.size);
  fields(block.passive_ipv4, block.active_ipv4, run.base_port, run.tasks, run.run_seconds);
  fields(run.summary_only, run.realtime, run.trace, run.verify, run.show_parameters,
         run.show_perfdata, run.congestion_monitor);
  fields(rdma.use_once, rdma.use_get_mr, rdma.use_fence, rdma.cache_regions, rdma.key_meter);
  fields.skip(1);  // Oracle's flag to suppress warnings
  fields(run.one_way, rdma.mode, rdma.vectors, rdma.alignment, run.connect_retries);
  if (size >= kVersionedSize) fields(run.tos, run.confirms_sends);
  // The IPv6 scope comes last. It is left out, because it means nothing on another machine.
  if (size >= kIpv6Size) fields(block.passive_ipv6, block.active_ipv6);
}

}  // namespace

std::vector<std::byte> encode_options_block(const Parameters& parameters,
                                            std::string_view version) {
  Block block{parameters};
  std::size_t size = kIpv6Size;
  if (parameters.active.is_ipv6()) {
    block.passive_ipv6 = parameters.passive.ipv6();
    block.active_ipv6 = parameters.active.ipv6();
  } else {
    size = parameters.tos == 0 && !parameters.confirms_sends ? kShortSize : kVersionedSize;
    block.passive_ipv4 = parameters.passive.ipv4();
    block.active_ipv4 = parameters.active.ipv4();
  }
  std::vector<std::byte> bytes(size);
  lay_out_block(FieldWriter(bytes), block, size);
  if (size >= kVersionedSize) {
    version.copy(reinterpret_cast<char*>(bytes.data()), kVersionFieldSize - 1);
  }
  return bytes;
}

std::size_t options_block_size(std::byte first, bool ipv6) {
  // A version starts with a digit, and a short block with the top byte of a depth, which is 0.
  if (first < std::byte{'0'} || first > std::byte{'9'}) return kShortSize;
  return ipv6 ? kIpv6Size : kVersionedSize;
}

bool asks_for_json(std::span<const std::byte> block) {
  // The word "json" follows the version in its field, so its place depends on the version's length.
  return block.size() >= kVersionedSize &&
         std::string_view(reinterpret_cast<const char*>(block.data()), kVersionFieldSize)
                 .find("json") != std::string_view::npos;
}

Parameters decode_options_block(std::span<const std::byte> bytes) {
  Block block;
  lay_out_block(FieldReader(bytes), block, bytes.size());
  const bool ipv6 = bytes.size() == kIpv6Size;
  block.parameters.passive = ipv6 ? Endpoint(block.passive_ipv6) : Endpoint(block.passive_ipv4);
  block.parameters.active = ipv6 ? Endpoint(block.active_ipv6) : Endpoint(block.active_ipv4);
  return block.parameters;
}

}  // namespace librds::tools::stress
