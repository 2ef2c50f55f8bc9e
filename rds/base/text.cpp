#include "rds/base/text.hpp"

#include <cstring>

namespace librds {

Text errno_text(int code) {
  std::array<char, 128> buffer;
  return concat(::strerror_r(code, buffer.data(), buffer.size()));
}

}  // namespace librds
