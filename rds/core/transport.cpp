#include "rds/core/transport.hpp"

namespace librds {

const char* name_of(TransportKind kind) {
  if (kind == TransportKind::kRdma) return "rdma";
  return kind == TransportKind::kTcp ? "tcp" : "loop";
}

}  // namespace librds
