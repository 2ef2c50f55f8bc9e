#include "apps/rds-run/program.hpp"

#include <fmt/core.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

namespace librds::tools::run {
namespace {

// A script's interpreter may be a script too. The kernel follows such a chain no further.
constexpr int kMostInterpreters = 5;

[[noreturn]] void fail_to_run(const std::string& name, int code) {
  throw ProgramFailure(
      code == ENOENT ? ExitStatus::kNotFound : ExitStatus::kCannotRun,
      fmt::format("cannot run {}: {}", name, std::generic_category().message(code)));
}

// 0, or the errno that exec would give.
int obstacle(const std::string& path) {
  struct stat file {};
  if (::stat(path.c_str(), &file) != 0) return errno;
  return S_ISREG(file.st_mode) && ::access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

template <typename Record>
std::optional<Record> read_at(const std::string& path, std::uint64_t offset) {
  std::ifstream file(path, std::ios::binary);
  Record record{};
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(reinterpret_cast<char*>(&record), sizeof record)) return std::nullopt;
  return record;
}

std::optional<ElfW(Ehdr)> elf_header(const std::string& path) {
  const auto header = read_at<ElfW(Ehdr)>(path, 0);
  return header && std::memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 ? header : std::nullopt;
}

// Empty unless the file begins with #!.
std::string script_interpreter(const std::string& path) {
  std::string start(256, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), static_cast<std::streamsize>(start.size()));
  start.resize(file.gcount());
  std::string interpreter;
  if (start.starts_with("#!")) {
    std::istringstream(start.substr(2, start.find('\n') - 2)) >> interpreter;
  }
  return interpreter;
}

bool uses_loader(const std::string& path, const ElfW(Ehdr) & header) {
  for (unsigned i = 0; i < header.e_phnum; ++i) {
    const auto segment = read_at<ElfW(Phdr)>(path, header.e_phoff + i * header.e_phentsize);
    // A damaged file passes here, because exec will refuse it with a better error.
    if (!segment || segment->p_type == PT_INTERP) return true;
  }
  // The loader itself can be run, with a program as its argument.
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored).filename().string().starts_with("ld-");
}

// The loader ignores LD_PRELOAD in a process that gains privileges.
bool gains_privileges(const std::string& path) {
  struct stat file {};
  struct statvfs mount {};
  if (::stat(path.c_str(), &file) != 0 || ::statvfs(path.c_str(), &mount) != 0) return false;
  if ((mount.f_flag & ST_NOSUID) != 0 || ::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
    return false;
  }
  constexpr mode_t kSetsGroup = S_ISGID | S_IXGRP;
  return ((file.st_mode & S_ISUID) != 0 && file.st_uid != ::getuid()) ||
         ((file.st_mode & kSetsGroup) == kSetsGroup && file.st_gid != ::getgid()) ||
         (::getuid() != 0 && ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0);
}

// Returns null if the library will be loaded, or there is no telling.
const char* why_no_preload(const std::string& path, const std::string& library) {
  if (gains_privileges(path)) return "is set-user-ID or set-group-ID, or has file capabilities";
  const auto header = elf_header(path);
  const auto ours = elf_header(library);
  if (!header || !ours) return nullptr;
  if (header->e_ident[EI_CLASS] != ours->e_ident[EI_CLASS] ||
      header->e_machine != ours->e_machine) {
    return "is built for another architecture";
  }
  return uses_loader(path, *header) ? nullptr : "is statically linked";
}

}  // namespace

std::string find_program(const std::string& name) {
  if (name.empty() || name.find('/') != std::string::npos) {
    if (const int code = obstacle(name); code != 0) fail_to_run(name, code);
    return name;
  }
  const char* setting = std::getenv("PATH");
  std::istringstream folders(fmt::format("{}:", setting != nullptr ? setting : "/bin:/usr/bin"));
  int code = ENOENT;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = fmt::format("{}/{}", folder.empty() ? "." : folder, name);
    if (obstacle(path) == 0) return path;
    if (::access(path.c_str(), F_OK) == 0) code = EACCES;
  }
  fail_to_run(name, code);
}

void check_preloadable(const std::string& path, const std::string& library) {
  std::string binary = path;
  for (int depth = 0; depth < kMostInterpreters; ++depth) {
    const std::string interpreter = script_interpreter(binary);
    if (interpreter.empty()) break;
    binary = interpreter;
  }
  if (const char* reason = why_no_preload(binary, library)) {
    throw ProgramFailure(
        ExitStatus::kCannotRun,
        fmt::format("{} {}, so librds cannot be preloaded into it; link it with -lrds instead",
                    binary, reason));
  }
}

void execute(const std::string& path, char* const* words) {
  // Unlike execv, this runs a script without #! in the shell.
  ::execvp(path.c_str(), words);
  fail_to_run(path, errno);
}

}  // namespace librds::tools::run
