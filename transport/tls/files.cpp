#include "transport/tls/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "rds/base/settings_environment.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds::tls {
namespace {

constexpr off_t kLargestFile = 1 << 20;
constexpr std::size_t kFewestKeyDigits = 64;
constexpr std::size_t kMostKeyDigits = 128;
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kHowToMakeKey = "; `openssl rand -hex 32` makes a key";

Result<Secret> parse_key(const FileSetting& file, std::string_view digits, int line) {
  if (digits.find_first_not_of(kHexDigits) != std::string_view::npos) {
    return file.refuse("has something other than hexadecimal digits on line ", line, kHowToMakeKey);
  }
  if (digits.size() < kFewestKeyDigits) {
    return file.refuse("has a key that is too short on line ", line, ": ", digits.size(),
                       " digits, and at least ", kFewestKeyDigits, " are needed", kHowToMakeKey);
  }
  if (digits.size() > kMostKeyDigits || digits.size() % 2 != 0) {
    return file.refuse("has ", digits.size(), " digits on line ", line,
                       ", and a key has an even number up to ", kMostKeyDigits, kHowToMakeKey);
  }
  Secret key(digits.size() / 2);
  for (std::size_t i = 0; i < key.size(); ++i) {
    std::from_chars(&digits[2 * i], &digits[2 * i] + 2, key.data()[i], 16);
  }
  return key;
}

// A user may give a setting the key itself, which must not reach a log.
bool looks_like_key(std::string_view path) {
  const std::size_t digits = std::min(path.find_first_not_of(kHexDigits), path.size());
  return digits >= kFewestKeyDigits / 2 || path.find("PRIVATE KEY") != std::string_view::npos;
}

}  // namespace

FileSetting::FileSetting(const TlsFile& file, const Settings& settings)
    : variable_(file.variable),
      path_(std::filesystem::path(settings.tls_directory) / (settings.*file.path)),
      may_be_key_(looks_like_key(settings.*file.path)) {}

Text FileSetting::to_string() const {
  if (may_be_key_) return concat(variable_, " (not shown: it looks like a key, not a file's name)");
  // The end of a long path says most, and the reason has to fit after it.
  constexpr std::size_t kLongestShown = 200;
  const std::size_t skipped = path_.size() - std::min(path_.size(), kLongestShown);
  Text text = concat(variable_, "='", skipped > 0 ? "..." : "");
  for (const char& letter : std::string_view(path_).substr(skipped)) {
    const bool is_control = static_cast<unsigned char>(letter) < ' ' || letter == '\x7f';
    text += is_control ? "?" : std::string_view(&letter, 1);
  }
  return text += "'";
}

Result<Secret> FileSetting::read() const {
  const auto cannot_read = [this] {
    const int error = errno;
    return Status(error, concat(*this, " cannot be read: ", errno_text(error)));
  };
  // Opening a pipe must not wait for its writer.
  const UniqueFd fd = open_descriptor(
      [this] { return ::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC); });
  struct stat facts {};
  if (!fd || ::fstat(fd.get(), &facts) != 0) return cannot_read();
  if (!S_ISREG(facts.st_mode)) return refuse("is not a regular file");
  if (facts.st_size > kLargestFile) return refuse("is larger than 1 MiB");

  Secret contents(facts.st_size);
  std::size_t size = 0;
  while (size < contents.size()) {
    const ssize_t count = ::read(fd.get(), contents.data() + size, contents.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return cannot_read();
    size += std::max<ssize_t>(count, 0);
  }
  contents.shorten(size);
  return contents;
}

bool FileSetting::is_readable_by_everyone() const {
  struct stat facts {};
  return ::stat(path_.c_str(), &facts) == 0 && (facts.st_mode & S_IROTH) != 0;
}

Result<std::vector<Secret>> parse_shared_keys(const FileSetting& file, std::string_view contents) {
  if (contents.starts_with(kByteOrderMark)) contents.remove_prefix(kByteOrderMark.size());
  std::vector<Secret> keys;
  for (int number = 1; !contents.empty(); ++number) {
    const std::size_t length = std::min(contents.find('\n'), contents.size());
    const std::string_view line = setting::trimmed(contents.substr(0, length));
    contents.remove_prefix(std::min(length + 1, contents.size()));
    if (line.empty() || line.starts_with('#')) continue;
    Result<Secret> key = parse_key(file, line, number);
    if (!key.ok()) return key.status();
    keys.push_back(std::move(*key));
  }
  if (keys.empty()) return file.refuse("holds no key", kHowToMakeKey);
  return keys;
}

}  // namespace librds::tls
