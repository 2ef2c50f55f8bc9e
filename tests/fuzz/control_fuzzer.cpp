// The control messages of sendmsg.
#include "rds/api/send_control.hpp"
#include "tests/fuzz/fuzzer.hpp"

namespace librds::fuzz::control {
namespace {

std::array<rds_iovec, 1024> local_vectors;

// The parser follows one pointer, and a caller has to make that null or valid.
void point_at_local_vectors(MutableBytes control) {
  constexpr std::size_t kPointerAt = CMSG_LEN(0) + offsetof(rds_rdma_args, local_vec_addr);
  while (control.size() >= sizeof(cmsghdr)) {
    const auto header = Input(control).take<cmsghdr>();
    if (header.cmsg_len < sizeof header || header.cmsg_len > control.size()) return;
    if (header.cmsg_type == RDS_CMSG_RDMA_ARGS &&
        header.cmsg_len >= CMSG_LEN(sizeof(rds_rdma_args)) &&
        Input(control.subspan(kPointerAt)).take<std::uint64_t>() != 0) {
      const auto address = reinterpret_cast<std::uint64_t>(local_vectors.data());
      std::memcpy(&control[kPointerAt], &address, sizeof address);
    }
    control = control.subspan(std::min<std::size_t>(CMSG_ALIGN(header.cmsg_len), control.size()));
  }
}

void run(Input input) {
  const bool zerocopy = (input.take() & 1) != 0;
  local_vectors[0] = input.take<rds_iovec>();
  std::fill(local_vectors.begin() + 1, local_vectors.end(), input.take<rds_iovec>());
  std::vector<std::byte> control = input.take_copy(SIZE_MAX);
  point_at_local_vectors(control);

  const Result<std::uint64_t> measured = measure_control(control);
  const Result<SendControl> parsed = parse_control(control, zerocopy);
  if (!parsed.ok()) {
    FUZZ_CHECK(!parsed.status().ok() && *parsed.status().text() != '\0');
    return;
  }
  FUZZ_CHECK(measured.ok());
  FUZZ_CHECK(parsed->zerocopy_cookie.has_value() == zerocopy);
  FUZZ_CHECK(!parsed->rdma_cookie || !parsed->region_to_map);
  if (!parsed->transfer) return;
  FUZZ_CHECK(!parsed->rdma_cookie && !parsed->region_to_map && !zerocopy);
  // The limit on a transfer's size is applied to the measure.
  const std::uint64_t size = parsed->transfer->size();
  FUZZ_CHECK(parsed->transfer->is_atomic() ? size == 8
                                           : size <= *measured || *measured == UINT32_MAX);
}

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  const auto add = [&](int type, const auto& value) {
    Seed& seed = seeds.emplace_back();
    seed.add(type == RDS_CMSG_ZCOPY_COOKIE, rds_iovec{4096, 100}, rds_iovec{8192, 10});
    seed.add(cmsghdr{CMSG_LEN(0), SOL_SOCKET, 1}, cmsghdr{CMSG_LEN(sizeof value), SOL_RDS, type});
    seed.add(value);
  };
  add(RDS_CMSG_RDMA_ARGS, rds_rdma_args{7, {0, 200}, 1, 3, RDS_RDMA_NOTIFY_ME, 9});
  add(RDS_CMSG_RDMA_DEST, std::uint64_t{7});
  add(RDS_CMSG_RDMA_MAP, rds_get_mr_args{{4096, 100}, 0, RDS_RDMA_USE_ONCE});
  add(RDS_CMSG_ZCOPY_COOKIE, std::uint32_t{7});
  for (int type = RDS_CMSG_ATOMIC_FADD; type <= RDS_CMSG_MASKED_ATOMIC_CSWP; ++type) {
    add(type, rds_atomic_args{.cookie = 7, .local_addr = 4096, .m_cswp = {1, 0, ~0ULL, ~0ULL}});
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("control", {run, make_seeds, 10'000});

}  // namespace
}  // namespace librds::fuzz::control
