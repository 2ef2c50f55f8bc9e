// Runs seeds of the simulator. docs/reliability.md describes it.
#include <malloc.h>
#include <sanitizer/common_interface_defs.h>
#include <sys/time.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstring>

#include "tests/sim/simulation.hpp"
#include "tests/sim/take_over/take_over.hpp"

#pragma weak __sanitizer_set_death_callback

namespace librds::sim {
namespace {

constexpr const char* kUsage =
    "usage: rds-sim [OPTION]... FIRST_SEED [COUNT]\n"
    "  --take-over   run mailboxes and changes of host, and not the network's faults\n"
    "  --trace       tell what happens, with the library's debug log\n"
    "  --counters    end with the sums of the library's counters\n"
    "  --keep-going  do not stop at the first seed that fails\n";
constexpr int kCpuSecondsPerSeed = 60;
constexpr int kSkipped = 77;

struct Options {
  bool takes_over = false;
  bool is_traced = false;
  bool shows_counters = false;
  bool keeps_going = false;
  std::vector<std::uint64_t> numbers;
};

std::optional<Options> parse(std::span<char*> arguments) {
  Options options;
  for (const std::string_view text : arguments) {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error == std::errc{} && end == text.end()) {
      options.numbers.push_back(number);
    } else if (text == "--take-over") {
      options.takes_over = true;
    } else if (text == "--trace") {
      options.is_traced = true;
    } else if (text == "--counters") {
      options.shows_counters = true;
    } else if (text == "--keep-going") {
      options.keeps_going = true;
    } else {
      return std::nullopt;
    }
  }
  if (options.numbers.size() == 1) options.numbers.push_back(1);
  if (options.numbers.size() != 2 || options.numbers[1] == 0) return std::nullopt;
  return options;
}

// Written ahead of each seed, so that a crash or an endless loop can name it too.
std::array<char, 4096> replay_line;

void print_replay_line() {
  [[maybe_unused]] const ssize_t written =
      ::write(STDOUT_FILENO, replay_line.data(), std::strlen(replay_line.data()));
}

void name_the_seed_at_death() {
  const auto handler = [](int signal) {
    print_replay_line();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  };
  std::signal(SIGVTALRM, handler);
  std::signal(SIGABRT, handler);
  if (&__sanitizer_set_death_callback != nullptr) {
    return __sanitizer_set_death_callback(print_replay_line);
  }
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) std::signal(signal, handler);
}

template <typename Run>
bool run_seed(const char* command, std::uint64_t seed, bool is_traced, Totals& totals) {
  std::snprintf(replay_line.data(), replay_line.size(), "  replay it with: %s --trace %s\n",
                command, std::to_string(seed).c_str());
  const itimerval limit{.it_value = {kCpuSecondsPerSeed, 0}};
  ::setitimer(ITIMER_VIRTUAL, &limit, nullptr);
  const auto simulation = std::make_unique<Run>(seed, is_traced, totals);
  try {
    simulation->run();
    return true;
  } catch (const std::exception& failure) {
    std::puts(concat("seed ", seed, " failed: ", failure.what()).c_str());
    print_replay_line();
    return false;
  }
}

int run(const char* program, const Options& options) {
  if (options.takes_over && !StoreTrap::kIsAvailable) {
    std::puts("skipped: --take-over needs an x86-64 processor, to run one instruction at a time");
    return kSkipped;
  }
  const std::string command = program + std::string(options.takes_over ? " --take-over" : "");
  const auto run_one = options.takes_over ? run_seed<TakeOver> : run_seed<Simulation>;
  Totals totals;
  std::uint64_t passed = 0;
  std::uint64_t failed = 0;
  while (passed + failed < options.numbers[1] && (failed == 0 || options.keeps_going)) {
    const std::uint64_t seed = options.numbers[0] + passed + failed;
    ++(run_one(command.c_str(), seed, options.is_traced, totals) ? passed : failed);
  }
  if (options.shows_counters) {
    for (const auto& [name, value] : totals) std::puts(concat(name, " ", value).c_str());
  }
  std::puts(concat(passed, " seeds passed, ", failed, " failed").c_str());
  return failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace librds::sim

int main(int count, char** arguments) {
  using namespace librds::sim;
  const std::optional<Options> options = parse(std::span(arguments, count).subspan(1));
  if (!options) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // Otherwise most of the time goes into taking the same pages from the kernel for each seed.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 256 << 20);
  name_the_seed_at_death();
  return run(arguments[0], *options);
}
