#include "rds/api/send_control.hpp"

#include <cstring>

namespace librds {
namespace {

constexpr std::uint64_t kMaxLocalVectors = 1024;
const Status kTooShort(EINVAL, "a control message is too short for its type");

// Calls visit(type, data) for each control message at level SOL_RDS, until one fails.
Status for_each_control(Bytes control, auto visit) {
  while (control.size() >= sizeof(cmsghdr)) {
    cmsghdr header{};
    std::memcpy(&header, control.data(), sizeof header);
    if (header.cmsg_len < sizeof header || header.cmsg_len > control.size()) {
      return {EINVAL, "a control message's cmsg_len does not fit the control buffer"};
    }
    if (header.cmsg_level == SOL_RDS) {
      Status visited =
          visit(header.cmsg_type, control.subspan(sizeof header, header.cmsg_len - sizeof header));
      if (!visited.ok()) return visited;
    }
    control = control.subspan(std::min<std::size_t>(CMSG_ALIGN(header.cmsg_len), control.size()));
  }
  return {};
}

template <typename Value>
std::optional<Value> data_as(Bytes data) {
  if (data.size() < sizeof(Value)) return std::nullopt;
  Value value;
  std::memcpy(&value, data.data(), sizeof value);
  return value;
}

bool is_atomic(int type) {
  return type >= RDS_CMSG_ATOMIC_FADD && type <= RDS_CMSG_MASKED_ATOMIC_CSWP;
}

Transfer begin_transfer(const auto& arguments, std::uint64_t remote_address) {
  return {.key = static_cast<std::uint32_t>(arguments.cookie),
          .remote_address = remote_address + (arguments.cookie >> 32),
          .fence = (arguments.flags & RDS_RDMA_FENCE) != 0,
          .silent = (arguments.flags & RDS_RDMA_SILENT) != 0,
          .notify = (arguments.flags & RDS_RDMA_NOTIFY_ME) != 0,
          .token = arguments.user_token};
}

Result<std::vector<MutableBytes>> read_local_vectors(const rds_rdma_args& arguments) {
  if (arguments.nr_local == 0) return Status(EINVAL, "an RDMA transfer needs a local vector");
  if (arguments.nr_local > kMaxLocalVectors) {
    return Status(EMSGSIZE, "an RDMA transfer has at most 1024 local vectors");
  }
  if (arguments.local_vec_addr == 0) return Status(EFAULT, "local_vec_addr is null");
  std::vector<MutableBytes> pieces;
  for (std::uint64_t i = 0; i < arguments.nr_local; ++i) {
    rds_iovec piece{};
    std::memcpy(&piece, reinterpret_cast<const void*>(arguments.local_vec_addr + i * sizeof piece),
                sizeof piece);
    if (piece.addr + piece.bytes <= piece.addr || piece.bytes > UINT32_MAX) {
      return Status(EINVAL, "a local vector is empty, wraps around, or is 4 GiB or more");
    }
    pieces.emplace_back(reinterpret_cast<std::byte*>(piece.addr), piece.bytes);
  }
  return pieces;
}

Result<Transfer> parse_read_or_write(Bytes data) {
  const auto arguments = data_as<rds_rdma_args>(data);
  if (!arguments) return kTooShort;
  Result<std::vector<MutableBytes>> local = read_local_vectors(*arguments);
  if (!local.ok()) return local.status();
  Transfer transfer = begin_transfer(*arguments, arguments->remote_vec.addr);
  const bool writes = (arguments->flags & RDS_RDMA_READWRITE) != 0;
  transfer.kind = writes ? Transfer::Kind::kWrite : Transfer::Kind::kRead;
  transfer.local = std::move(*local);
  for (const MutableBytes piece : transfer.local) {
    if (piece.data() == nullptr) return Status(EFAULT, "a local vector is null");
  }
  if (transfer.size() > arguments->remote_vec.bytes) {
    return Status(EINVAL, "the local vectors hold more than remote_vec.bytes");
  }
  return transfer;
}

Result<Transfer> parse_atomic(int type, Bytes data) {
  const auto arguments = data_as<rds_atomic_args>(data);
  if (!arguments) return kTooShort;
  if (arguments->local_addr == 0 || arguments->local_addr % sizeof(std::uint64_t) != 0) {
    return Status(EFAULT, "an atomic's local_addr has to point at 8 aligned bytes");
  }
  constexpr std::uint64_t kAll = ~std::uint64_t{0};
  // A carry out of the top bit is lost with or without a mask.
  const bool is_masked =
      (type == RDS_CMSG_MASKED_ATOMIC_FADD && (arguments->m_fadd.nocarry_mask << 1) != 0) ||
      (type == RDS_CMSG_MASKED_ATOMIC_CSWP &&
       (arguments->m_cswp.compare_mask != kAll || arguments->m_cswp.swap_mask != kAll));
  if (is_masked) return Status(EOPNOTSUPP, "verbs can only do atomics on all 64 bits");

  Transfer transfer = begin_transfer(*arguments, arguments->remote_addr);
  const bool adds = type == RDS_CMSG_ATOMIC_FADD || type == RDS_CMSG_MASKED_ATOMIC_FADD;
  transfer.kind = adds ? Transfer::Kind::kFetchAdd : Transfer::Kind::kCompareSwap;
  transfer.local = {{reinterpret_cast<std::byte*>(arguments->local_addr), sizeof(std::uint64_t)}};
  transfer.compare_or_add = adds ? arguments->fadd.add : arguments->cswp.compare;
  transfer.swap = adds ? 0 : arguments->cswp.swap;
  return transfer;
}

Status check_types(Bytes control, bool zerocopy) {
  bool has_transfer = false;
  bool has_cookie = false;
  bool has_zerocopy_cookie = false;
  Status checked = for_each_control(control, [&](int type, Bytes data) -> Status {
    if (type == RDS_CMSG_RDMA_ARGS || is_atomic(type)) {
      has_transfer = true;
      const auto arguments =
          type == RDS_CMSG_RDMA_ARGS ? data_as<rds_rdma_args>(data) : std::nullopt;
      return arguments ? read_local_vectors(*arguments).status() : Status();
    }
    has_cookie = true;
    has_zerocopy_cookie |= type == RDS_CMSG_ZCOPY_COOKIE;
    if (type == RDS_CMSG_RDMA_DEST || type == RDS_CMSG_RDMA_MAP || type == RDS_CMSG_ZCOPY_COOKIE ||
        type == RDS_CMSG_ASYNC_SEND) {
      return {};
    }
    return {EINVAL, concat("control message type ", type, " cannot be sent at level SOL_RDS")};
  });
  if (!checked.ok()) return checked;
  if (zerocopy && !has_zerocopy_cookie) return {EINVAL, "MSG_ZEROCOPY needs RDS_CMSG_ZCOPY_COOKIE"};
  if (has_transfer && has_cookie) {
    return {
        EINVAL,
        "a message with a transfer or an atomic cannot also carry a cookie or RDS_CMSG_ASYNC_SEND"};
  }
  return {};
}

}  // namespace

Result<std::uint64_t> measure_control(Bytes control) {
  std::uint64_t total = 0;
  Status measured = for_each_control(control, [&](int type, Bytes data) -> Status {
    if (type != RDS_CMSG_RDMA_ARGS) return {};
    const auto arguments = data_as<rds_rdma_args>(data);
    if (!arguments) return kTooShort;
    total += std::min<std::uint64_t>(arguments->remote_vec.bytes, UINT32_MAX);
    return {};
  });
  if (!measured.ok()) return measured;
  return total;
}

Result<SendControl> parse_control(Bytes control, bool zerocopy) {
  if (Status checked = check_types(control, zerocopy); !checked.ok()) return checked;
  SendControl found;
  Status parsed = for_each_control(control, [&](int type, Bytes data) -> Status {
    if (type == RDS_CMSG_ZCOPY_COOKIE) {
      if (!zerocopy) return {EINVAL, "RDS_CMSG_ZCOPY_COOKIE needs MSG_ZEROCOPY and SO_ZEROCOPY"};
      found.zerocopy_cookie = data_as<std::uint32_t>(data);
      return found.zerocopy_cookie ? Status() : kTooShort;
    }
    if (type == RDS_CMSG_RDMA_DEST || type == RDS_CMSG_RDMA_MAP) {
      if (found.rdma_cookie || found.region_to_map) return {EINVAL, "a message carries one cookie"};
      if (type == RDS_CMSG_RDMA_DEST) found.rdma_cookie = data_as<std::uint64_t>(data);
      if (type == RDS_CMSG_RDMA_MAP) found.region_to_map = data_as<rds_get_mr_args>(data);
      if (found.rdma_cookie == 0U) return {EINVAL, "0 is not the cookie of a region"};
      return found.rdma_cookie || found.region_to_map ? Status() : kTooShort;
    }
    if (found.transfer) return {EINVAL, "a message carries one transfer, atomic or token"};
    if (type == RDS_CMSG_ASYNC_SEND) {
      if (zerocopy) return {EINVAL, "a zero-copy send has its own completion, and takes no token"};
      const auto arguments = data_as<rds_asend_args>(data);
      if (!arguments) return kTooShort;
      if ((arguments->flags & RDS_SEND_NOTIFY_ME) == 0) return {};
      found.transfer = {
          .kind = Transfer::Kind::kNone, .notify = true, .token = arguments->user_token};
      return {};
    }
    Result<Transfer> transfer =
        is_atomic(type) ? parse_atomic(type, data) : parse_read_or_write(data);
    if (transfer.ok()) found.transfer = std::move(*transfer);
    return transfer.status();
  });
  if (!parsed.ok()) return parsed;
  return found;
}

}  // namespace librds
