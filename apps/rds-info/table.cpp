#include "apps/rds-info/table.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace librds::tools::info {
namespace {

using Style = Column::Style;

constexpr std::string_view kIndent = "    ";

std::string text_of(const Cell& cell) {
  if (const auto* number = std::get_if<std::uint64_t>(&cell)) return std::to_string(*number);
  if (const auto* truth = std::get_if<bool>(&cell)) return *truth ? "yes" : "no";
  const auto& text = std::get<std::string>(cell);
  return text.empty() ? "-" : text;
}

// Gives each column the width and the style that it has in this layout.
std::vector<Column> fitted_columns(const Table& table, Table::Layout layout) {
  std::vector<Column> columns = table.columns;
  std::size_t used = 0;
  for (std::size_t index = 0; index < columns.size(); ++index) {
    Column& column = columns[index];
    column.width = std::max(layout.is_brief ? 0 : column.width, column.heading.size());
    for (const Row& row : table.rows) {
      column.width = std::max(column.width, text_of(row[index]).size());
    }
    Style& style = column.style;
    if (style == Style::kDetail && !layout.is_verbose) style = Style::kJsonOnly;
    if (style == Style::kMinor) style = layout.is_brief ? Style::kJsonOnly : Style::kRight;
    if (!layout.is_brief || style == Style::kJsonOnly) continue;
    if (style == Style::kRight && used + column.width <= Table::kBriefWidth) {
      used += column.width + 1;
    } else {
      style = Style::kBelow;
    }
  }
  return columns;
}

std::string line_of(const std::vector<Column>& columns, const Row& row, bool with_details) {
  std::string line;
  const char* detail_separator = "  ";
  for (std::size_t index = 0; index < columns.size(); ++index) {
    const Column& column = columns[index];
    const std::string text = text_of(row[index]);
    if (column.style == Style::kRight) {
      line += fmt::format("{}{:>{}}", index == 0 ? "" : " ", text, column.width);
    } else if (column.style == Style::kLeft) {
      line += " " + text;
    } else if (column.style == Style::kDetail && with_details) {
      line += fmt::format("{}{}={}", detail_separator, column.heading, text);
      detail_separator = ", ";
    }
  }
  return line + "\n";
}

// Breaks the text at spaces, or inside a word that is longer than a line.
std::string indented_lines(std::string_view text) {
  std::string lines;
  for (std::string indent(kIndent); !text.empty(); indent.resize(2 * kIndent.size(), ' ')) {
    const std::size_t room = Table::kBriefWidth - indent.size();
    const std::size_t end =
        text.size() <= room ? text.size() : std::min(text.rfind(' ', room), room);
    lines += fmt::format("{}{}\n", indent, text.substr(0, end));
    text.remove_prefix(std::min(text.find_first_not_of(' ', end), text.size()));
  }
  return lines;
}

std::string lines_below(const std::vector<Column>& columns, const Row& row) {
  std::string lines;
  for (std::size_t index = 0; index < columns.size(); ++index) {
    if (columns[index].style != Style::kBelow || row[index] == Cell(std::string())) continue;
    lines += indented_lines(fmt::format("{}: {}", columns[index].heading, text_of(row[index])));
  }
  return lines;
}

}  // namespace

std::string Table::to_text(Layout layout) const {
  const std::vector<Column> fitted = fitted_columns(*this, layout);
  Row headings;
  for (const Column& column : fitted) headings.emplace_back(column.heading);
  std::string text = fmt::format("\n{}:\n{}", title, line_of(fitted, headings, false));
  for (const Row& row : rows) text += line_of(fitted, row, true) + lines_below(fitted, row);
  return text;
}

std::vector<Json> Table::to_json() const {
  std::vector<Json> objects;
  for (const Row& row : rows) {
    Json& object = objects.emplace_back();
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const std::string& name = columns[index].key;
      if (name.empty()) continue;
      if (const auto* number = std::get_if<std::uint64_t>(&row[index])) {
        object.integer(name, *number);
      } else if (const auto* truth = std::get_if<bool>(&row[index])) {
        object.boolean(name, *truth);
      } else {
        object.text(name, std::get<std::string>(row[index]));
      }
    }
  }
  return objects;
}

}  // namespace librds::tools::info
