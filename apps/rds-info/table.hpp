// One section's rows, which print as columns or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "apps/common/json.hpp"

namespace librds::tools::info {

struct Column {
  enum class Style : std::uint8_t {
    kRight,
    kMinor,   // As kRight, but a brief table leaves it out.
    kLeft,    // Free text, in the last place. A brief table has it below the row.
    kBelow,   // Free text on a line of its own below the row, unless it is empty
    kDetail,  // "heading=value" after the columns of a verbose table, or below if it is also brief
    kJsonOnly,
  };

  std::string heading;
  std::string key;  // The column's name in JSON. Without one, JSON leaves the column out.
  // The least width, except in a brief table. A column grows to fit its widest cell.
  std::size_t width = 0;
  Style style = Style::kRight;
};

// An empty text is shown as "-", and a truth value as "yes" or "no".
using Cell = std::variant<std::uint64_t, std::string, bool>;
using Row = std::vector<Cell>;

struct Table {
  struct Layout {
    bool is_verbose = false;
    // No line is longer than kBriefWidth. A column that does not fit goes below its row.
    bool is_brief = false;
  };
  static constexpr std::size_t kBriefWidth = 120;

  std::string title;
  std::string key;  // The table's name in JSON
  std::vector<Column> columns;
  std::vector<Row> rows;

  std::string to_text(Layout layout) const;
  std::vector<Json> to_json() const;
};

}  // namespace librds::tools::info
