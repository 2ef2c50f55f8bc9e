// The messages of the store, which docs/guide.md explains.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>

namespace store {

// One line of text, such as "put 17 colour deep blue".
struct Record {
  std::string verb;
  std::uint64_t number = 0;
  std::string key;
  std::string value;
};

inline std::string encode(const Record& record) {
  return record.verb + ' ' + std::to_string(record.number) + ' ' + record.key + ' ' + record.value;
}

// What cannot be understood has no verb.
inline Record decode(std::string_view text) {
  Record record;
  std::istringstream words{std::string(text)};
  if (!(words >> record.verb >> record.number >> record.key)) return {};
  std::getline(words.ignore(), record.value, '\0');
  return record;
}

}  // namespace store
