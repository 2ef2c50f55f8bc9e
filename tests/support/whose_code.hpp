// Tells the library's allocations from those of the fakes and checks around it. The simulator makes
// only the library's fail.
#pragma once

#include <utility>

#include "rds/base/types.hpp"

namespace librds::test {

inline thread_local bool runs_library_code = false;

template <bool kIsLibrary>
class CodeScope : Pinned {
 public:
  CodeScope() : before_(std::exchange(runs_library_code, kIsLibrary)) {}
  ~CodeScope() { runs_library_code = before_; }

 private:
  bool before_;
};

// Put one around a call into the library.
using LibraryCode = CodeScope<true>;
// Put one at the start of each function of a fake that the library calls, if it allocates.
using TestCode = CodeScope<false>;

}  // namespace librds::test
