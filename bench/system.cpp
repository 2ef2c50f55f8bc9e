#include "bench/system.hpp"

#include "apps/common/failure.hpp"

namespace librds::bench {

void System::send_batch(Bytes, std::size_t) { throw tools::UsageError("only rds has --batch"); }

std::size_t System::receive_batch(MutableBytes, std::size_t) {
  throw tools::UsageError("only rds has --batch");
}

void System::add_peers(unsigned) { throw tools::UsageError("only rds has --peers"); }

std::map<std::string, Factory>& systems() {
  static std::map<std::string, Factory> all;
  return all;
}

}  // namespace librds::bench
