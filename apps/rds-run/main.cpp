#include <fmt/core.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "apps/common/command_line.hpp"
#include "apps/rds-run/init.hpp"
#include "apps/rds-run/program.hpp"
#include "apps/rds-run/transient_daemon.hpp"

namespace librds::tools::run {
namespace {

// The program and its arguments; empty if the help or the version was asked for.
Arguments parse_command(Arguments arguments) {
  const auto program =
      std::ranges::find_if(arguments, [](const char* word) { return word[0] != '-'; });
  const std::size_t options = program - arguments.begin();
  CommandLine line("rds-run",
                   "Runs an unmodified AF_RDS program on librds. The words after PROGRAM are its "
                   "arguments.",
                   "  rds-run qperf\n"
                   "  rds-run qperf 192.0.2.2 rds_lat rds_bw\n"
                   "  RDS_TRANSPORT=tcp rds-run python3 server.py");
  std::string name;
  line.text({"PROGRAM", "", "A dynamically linked program, or a script"}, name);
  if (!line.parse(arguments.first(std::min(options + 1, arguments.size())))) return {};
  if (options == arguments.size()) throw UsageError("PROGRAM cannot begin with a dash");
  return arguments.subspan(options);
}

std::filesystem::path own_folder() {
  std::error_code error;
  std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) {
    self = std::filesystem::canonical(reinterpret_cast<const char*>(::getauxval(AT_EXECFN)));
  }
  return self.parent_path();
}

std::string find_preload_library() {
  const auto path_in = [folder = own_folder()](const char* relative) {
    return (folder / relative / RDS_PRELOAD_NAME).lexically_normal().string();
  };
  for (std::string path : {path_in(RDS_INSTALLED_PRELOAD_FOLDER), path_in("../lib")}) {
    if (::access(path.c_str(), R_OK) != 0) continue;
    if (path.find_first_of(" :") == std::string::npos) return path;
    throw Failure(fmt::format(
        "LD_PRELOAD cannot name '{}'; install librds where the path has no space or colon", path));
  }
  throw Failure(fmt::format("cannot find {}; is the installation complete?",
                            path_in(RDS_INSTALLED_PRELOAD_FOLDER)));
}

// The library goes last in the list, because a sanitizer's runtime has to be first.
void add_to_preload(const std::string& library) {
  const char* setting = std::getenv("LD_PRELOAD");
  const std::string before = setting != nullptr ? setting : "";
  if (before.find(library) != std::string::npos) return;
  ::setenv("LD_PRELOAD", (before.empty() ? library : before + ":" + library).c_str(), 1);
}

// ASan refuses to start behind a preloaded library, for fear that it replaces malloc. Ours does
// not, and passes every call on. The user's own options come later, and so win.
void let_address_sanitizer_start() {
  constexpr std::string_view kOption = "verify_asan_link_order=0";
  const char* setting = std::getenv("ASAN_OPTIONS");
  const std::string before = setting != nullptr ? setting : "";
  if (before.find(kOption) != std::string::npos) return;
  ::setenv("ASAN_OPTIONS",
           fmt::format("{}{}{}", kOption, before.empty() ? "" : ":", before).c_str(), 1);
}

// Also sets `status` when it throws, because run_tool would turn every failure into status 1.
int run(Arguments arguments, int& status) try {
  const Arguments command = parse_command(arguments);
  if (command.empty()) return status = 0;
  const std::string path = find_program(command[0]);
  const std::string library = find_preload_library();
  check_preloadable(path, library);

  const Descriptor lease = use_transient_daemon();
  add_to_preload(library);
  let_address_sanitizer_start();
  // Becoming the program is the only way to pass on every signal, stop and status.
  const auto become_program = [&]() -> int {
    execute(path, const_cast<char* const*>(command.data()));
  };
  return status = ::getpid() == 1 ? run_as_init(become_program) : become_program();
} catch (const ProgramFailure& failure) {
  status = static_cast<int>(failure.status());
  throw;
}

}  // namespace
}  // namespace librds::tools::run

int main(int argc, char** argv) {
  using namespace librds::tools;
  int status = static_cast<int>(run::ExitStatus::kOwnFailure);
  const int result =
      run_tool("rds-run", [&] { return run::run(arguments_of(argc, argv), status); });
  return status != 0 ? status : result;
}
