// A JSON object for output. nlohmann-json does the work, behind this class because it is slow to
// compile.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace librds::tools {

// Members keep their order.
class Json {
 public:
  Json();
  Json(Json&&) noexcept;
  Json& operator=(Json&&) noexcept;
  ~Json();

  Json& text(const std::string& key, const std::string& value);
  Json& texts(const std::string& key, const std::vector<std::string>& values);
  Json& integer(const std::string& key, std::uint64_t value);
  // Rounded to three decimals.
  Json& real(const std::string& key, double value);
  Json& boolean(const std::string& key, bool value);
  Json& null(const std::string& key);
  Json& object(const std::string& key, const Json& value);
  Json& array(const std::string& key, const std::vector<Json>& values);

  // On one line, without the newline.
  std::string to_string() const;

 private:
  std::unique_ptr<nlohmann::ordered_json> value_;
};

}  // namespace librds::tools
