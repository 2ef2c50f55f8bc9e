#include "rds/base/text.hpp"

#include <system_error>

namespace librds {

std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace librds
