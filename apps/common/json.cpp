#include "apps/common/json.hpp"

#include <nlohmann/json.hpp>

#include <cmath>

namespace librds::tools {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_unique<Value>(Value::object())) {}
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;

Json& Json::text(const std::string& key, const std::string& value) {
  (*value_)[key] = value;
  return *this;
}

Json& Json::texts(const std::string& key, const std::vector<std::string>& values) {
  (*value_)[key] = values;
  return *this;
}

Json& Json::integer(const std::string& key, std::uint64_t value) {
  (*value_)[key] = value;
  return *this;
}

Json& Json::real(const std::string& key, double value) {
  (*value_)[key] = std::round(value * 1000) / 1000;
  return *this;
}

Json& Json::boolean(const std::string& key, bool value) {
  (*value_)[key] = value;
  return *this;
}

Json& Json::null(const std::string& key) {
  (*value_)[key] = nullptr;
  return *this;
}

Json& Json::object(const std::string& key, const Json& value) {
  (*value_)[key] = *value.value_;
  return *this;
}

Json& Json::array(const std::string& key, const std::vector<Json>& values) {
  Value& array = (*value_)[key] = Value::array();
  for (const Json& value : values) array.push_back(*value.value_);
  return *this;
}

std::string Json::to_string() const {
  return value_->dump(-1, ' ', false, Value::error_handler_t::replace);
}

}  // namespace librds::tools
