#include "tests/api/threads.hpp"

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

using Threads = Loop;

TEST_F(Threads, EightShareSocketsOnTwoAddresses) { run_eight_threads(kA, kB); }

TEST_F(Threads, EightShareSocketsOnOneAddress) { run_eight_threads(kA, kA.with_port(5000)); }

}  // namespace
}  // namespace api_test
