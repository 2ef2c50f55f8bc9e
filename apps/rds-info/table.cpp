#include "apps/rds-info/table.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace librds::tools::info {
namespace {

using Style = Column::Style;

std::string text_of(const Cell& cell) {
  if (const auto* number = std::get_if<std::uint64_t>(&cell)) return std::to_string(*number);
  const auto& text = std::get<std::string>(cell);
  return text.empty() ? "-" : text;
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

}  // namespace

std::string Table::to_text(bool verbose) const {
  std::vector<Column> fitted = columns;
  Row headings;
  for (std::size_t index = 0; index < fitted.size(); ++index) {
    Column& column = fitted[index];
    headings.emplace_back(column.heading);
    column.width = std::max(column.width, column.heading.size());
    for (const Row& row : rows) column.width = std::max(column.width, text_of(row[index]).size());
  }
  std::string text = fmt::format("\n{}:\n{}", title, line_of(fitted, headings, false));
  for (const Row& row : rows) text += line_of(fitted, row, verbose);
  return text;
}

std::vector<Json> Table::to_json() const {
  std::vector<Json> objects;
  for (const Row& row : rows) {
    Json& object = objects.emplace_back();
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const std::string& key = columns[index].key;
      const auto* number = std::get_if<std::uint64_t>(&row[index]);
      number != nullptr ? object.integer(key, *number)
                        : object.text(key, std::get<std::string>(row[index]));
    }
  }
  return objects;
}

}  // namespace librds::tools::info
