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
    kLeft,    // Free text, in the last place
    kDetail,  // "heading=value" after the columns, with -v
    kJsonOnly,
  };

  std::string heading;
  std::string key;  // In JSON
  // The least. A column grows to fit its widest cell.
  std::size_t width = 0;
  Style style = Style::kRight;
};

// An empty text is shown as "-".
using Cell = std::variant<std::uint64_t, std::string>;
using Row = std::vector<Cell>;

struct Table {
  std::string title;
  std::string key;  // In JSON
  std::vector<Column> columns;
  std::vector<Row> rows;

  std::string to_text(bool verbose) const;
  std::vector<Json> to_json() const;
};

}  // namespace librds::tools::info
