#include "apps/common/command_line.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "apps/common/failure.hpp"

namespace librds::tools {
namespace {

// Turns "-t,--tasks" into "-t/--tasks", the form for error messages.
std::string spoken(std::string names) {
  std::replace(names.begin(), names.end(), ',', '/');
  return names;
}

std::string first_name(const std::string& names) { return names.substr(0, names.find(',')); }

}  // namespace

CommandLine::CommandLine(const std::string& name, const std::string& summary,
                         const std::string& examples)
    : app_(std::make_unique<CLI::App>(summary, name)) {
  app_->set_help_flag("-h,--help", "Print this help");
  app_->set_version_flag("--version", fmt::format("{} (librds) {}", name, RDS_TOOL_VERSION),
                         "Print the version");
  app_->footer("Examples:\n" + examples);
  app_->get_formatter()->column_width(34);
  app_->option_defaults()->take_last();
  // parse() reports unknown words itself, so that a typo comes ahead of the missing operand that it
  // may cause.
  app_->allow_extras();
}

CommandLine::~CommandLine() = default;

void CommandLine::flag(const std::string& names, const std::string& help, bool& field) {
  app_->add_flag_callback(
          names, [&field] { field = true; }, help)
      ->disable_flag_override()
      ->group(section_);
}

void CommandLine::add(const Option& option, const std::function<void(const std::string&)>& store) {
  app_->add_option_function<std::string>(option.names, store, option.help)
      ->type_name(option.value)
      ->required(!option.names.starts_with('-'))
      ->group(section_);
}

void CommandLine::text(const Option& option, std::string& field) {
  add(option, [&field, name = spoken(option.names)](const std::string& text) {
    if (text.empty()) throw UsageError(name + " is empty");
    field = text;
  });
}

void CommandLine::operands(const std::string& name, const std::string& help,
                           std::vector<std::string>& field) {
  app_->add_option(name, field, help)->type_name("")->take_all();
}

void CommandLine::add_number(const Option& option, Range range,
                             const std::function<void(std::uint64_t)>& store) {
  add(option, [range, store, name = spoken(option.names)](const std::string& text) {
    const std::optional<std::uint64_t> number = parse_number(text);
    if (!number || *number < range.least || *number > range.most) {
      throw UsageError(fmt::format("{} '{}' is not valid: expected a whole number from {} to {}",
                                   name, text, range.least, range.most));
    }
    store(*number);
  });
}

void CommandLine::duration(const Option& option, Duration& field, Duration least) {
  add(option, [&field, least, name = spoken(option.names)](const std::string& text) {
    const std::optional<Duration> time = parse_duration(text);
    if (!time || *time < least) {
      throw UsageError(fmt::format(
          "{} '{}' is not valid: expected a time from {} s to a year, such as 2, 0.5 or 10ms", name,
          text, in_seconds(least)));
    }
    field = *time;
  });
}

void CommandLine::optional_duration(const Option& option, Duration& field, Duration least,
                                    const std::string& implied) {
  duration(option, field, least);
  app_->get_option(first_name(option.names))
      ->expected(0, 1)
      ->default_str(implied)
      ->option_text("[" + option.value + "]");
}

void CommandLine::unsupported(const std::string& names, const std::string& reason) {
  add({names, "", ""}, [reason, name = spoken(names)](const std::string&) {
    throw UsageError(fmt::format("{} is not supported: {}", name, reason));
  });
  app_->get_option(first_name(names))->expected(0, 1)->group("");
}

bool CommandLine::parse(Arguments arguments) {
  std::string complaint;
  try {
    app_->parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    app_->exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    complaint = error.what();
  }
  for (const std::string& word : app_->remaining()) {
    if (word == "--") continue;
    throw UsageError(fmt::format(
        "{} '{}'", word.starts_with('-') ? "unknown option" : "unexpected argument", word));
  }
  if (complaint.empty()) return true;
  for (const std::string_view word : arguments) {
    const std::string name(word.substr(0, word.find('=')));
    const CLI::Option* option = name != word ? app_->get_option_no_throw(name) : nullptr;
    if (option != nullptr && option->get_disable_flag_override()) {
      throw UsageError(name + " takes no value");
    }
  }
  throw UsageError(complaint);
}

std::string CommandLine::given_in(const std::string& section) const {
  for (const CLI::Option* option : app_->get_options()) {
    if (option->get_group() == section && option->count() > 0) return option->get_name();
  }
  return "";
}

bool CommandLine::given(const std::string& name) const { return app_->count(name) > 0; }

}  // namespace librds::tools
