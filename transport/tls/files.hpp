// The files that the TLS settings name, and the format of the one with shared keys.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "rds/base/settings.hpp"
#include "rds/base/status.hpp"
#include "rds/base/types.hpp"

namespace librds::tls {

// Bytes that are wiped before their memory is freed.
class Secret {
 public:
  explicit Secret(std::size_t capacity) : bytes_(capacity), size_(capacity) {}
  Secret(Secret&&) noexcept = default;
  Secret& operator=(Secret&&) = delete;
  ~Secret() {
    if (!bytes_.empty()) ::explicit_bzero(bytes_.data(), bytes_.size());
  }

  unsigned char* data() { return bytes_.data(); }
  const unsigned char* data() const { return bytes_.data(); }
  std::size_t size() const { return size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size_}; }
  void shorten(std::size_t size) { size_ = size; }

 private:
  std::vector<unsigned char> bytes_;
  std::size_t size_;
};

// A setting that names a file. A failure's text begins with the setting and the path, and never
// quotes the file's contents.
class FileSetting {
 public:
  // The path is made absolute, because the program may change its directory.
  FileSetting(const TlsFile& file, const Settings& settings);

  Text to_string() const;
  Status refuse(const auto&... why) const { return {EINVAL, concat(*this, " ", why...)}; }

  Result<Secret> read() const;
  bool is_readable_by_everyone() const;

 private:
  const char* variable_;
  std::string path_;
  bool may_be_key_;
};

// One key on each line, in hexadecimal. Blank lines and those that begin with # are skipped.
Result<std::vector<Secret>> parse_shared_keys(const FileSetting& file, std::string_view contents);

}  // namespace librds::tls
