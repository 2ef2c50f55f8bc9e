// A tool's options. CLI11 does the parsing, behind this class because it is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "apps/common/numbers.hpp"

namespace CLI {
class App;
}

namespace librds::tools {

// The words after the program's name.
using Arguments = std::span<const char* const>;
inline Arguments arguments_of(int count, const char* const* words) {
  return count > 0 ? Arguments(words + 1, count - 1) : Arguments();
}

class CommandLine {
 public:
  struct Option {
    std::string names;  // Such as "-t,--tasks"; a name without a dash is a required operand.
    std::string value;  // What --help calls the value, such as "BYTES"
    std::string help;
  };
  struct Range {
    std::uint64_t least;
    std::uint64_t most;
  };

  // Adds --help and --version.
  CommandLine(const std::string& name, const std::string& summary, const std::string& examples);
  ~CommandLine();

  // The heading in --help of the options that follow.
  void section(std::string title) { section_ = std::move(title); }

  void flag(const std::string& names, const std::string& help, bool& field);
  void text(const Option& option, std::string& field);
  // Any number of operands.
  void operands(const std::string& name, const std::string& help, std::vector<std::string>& field);
  void duration(const Option& option, Duration& field, Duration least);
  // As duration, but the value may be left out, and is then `implied`.
  void optional_duration(const Option& option, Duration& field, Duration least,
                         const std::string& implied);
  template <std::integral Field>
  void number(const Option& option, Field& field,
              Range range = {0, std::numeric_limits<Field>::max()}) {
    add_number(option, range, [&field](std::uint64_t value) { field = static_cast<Field>(value); });
  }
  // Refuses, with the reason, an option that only Oracle's tool of this name has.
  void unsupported(const std::string& names, const std::string& reason);

  // Returns false if it printed the help or the version, so the tool is done. Throws UsageError.
  bool parse(Arguments arguments);
  // The long name of an option of that section that was given, or "".
  std::string given_in(const std::string& section) const;
  bool given(const std::string& name) const;

 private:
  void add_number(const Option& option, Range range,
                  const std::function<void(std::uint64_t)>& store);
  void add(const Option& option, const std::function<void(const std::string&)>& store);

  std::unique_ptr<CLI::App> app_;
  std::string section_ = "Options";
};

}  // namespace librds::tools
