// Finds the environment variable that holds a setting. It is all inline, so that the tools, which
// cannot call the library's internals, find the same variable that the library does.
#pragma once

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>

namespace librds {

// Entries of the form NAME=value.
using Environment = std::span<const char* const>;

// Empty in a set-user-ID program, whose environment is chosen by a less privileged user.
inline Environment process_environment() {
  if (environ == nullptr || ::getauxval(AT_SECURE) != 0) return {};
  std::size_t size = 0;
  while (environ[size] != nullptr) ++size;
  return {environ, size};
}

namespace setting {

// The setting RDS_LOG may also be spelled LIBRDS_LOG.
inline constexpr std::string_view kLongPrefix = "LIB";
inline constexpr std::string_view kSpaces = " \t\r\n";
// The values of RDS_HOST, in the order of HostMode.
inline constexpr std::array<std::string_view, 3> kHostWords{"auto", "never", "only"};

// Unlike std::toupper, this does not depend on the program's locale.
constexpr char upper_case(char letter) {
  return letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
}

constexpr bool same_word(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, upper_case, upper_case);
}

constexpr std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

struct Variable {
  std::string_view name;
  std::string_view value;

  static Variable from(std::string_view entry) {
    const std::size_t equals = entry.find('=');
    if (equals == std::string_view::npos) return {entry, {}};
    return {entry.substr(0, equals), entry.substr(equals + 1)};
  }

  // The value without surrounding spaces, and without the quotes that `docker --env-file` keeps.
  std::string_view text() const {
    const std::string_view text = trimmed(value);
    const bool is_quoted =
        text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
    return is_quoted ? trimmed(text.substr(1, text.size() - 2)) : text;
  }

  bool says(std::string_view word) const { return same_word(text(), word); }

  // Users of Amazon's database service keep its address in RDS_HOST. So that variable is ours only
  // if it holds one of our words.
  bool is_foreign() const {
    return name == "RDS_HOST" &&
           std::ranges::none_of(kHostWords, [&](std::string_view word) { return says(word); });
  }
};

// Like getenv, it takes the first entry of that name.
inline std::optional<Variable> find_entry(Environment environment, std::string_view prefix,
                                          std::string_view name) {
  for (const char* entry : environment) {
    const Variable variable = Variable::from(entry);
    if (variable.name.starts_with(prefix) && variable.name.substr(prefix.size()) == name) {
      return variable;
    }
  }
  return std::nullopt;
}

// The variable that decides the setting `name`, such as RDS_LOG: the long spelling if that has any
// text, or else the short one. Nothing if the setting is left at its default.
inline std::optional<Variable> find(Environment environment, std::string_view name) {
  for (const std::string_view prefix : {kLongPrefix, std::string_view()}) {
    const std::optional<Variable> variable = find_entry(environment, prefix, name);
    if (variable && !variable->text().empty() && !variable->is_foreign()) return variable;
  }
  return std::nullopt;
}

}  // namespace setting
}  // namespace librds
