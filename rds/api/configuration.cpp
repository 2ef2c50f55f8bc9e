// rds_version, rds_set_setting and rds_set_log_callback.
#include "rds/api/configuration.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "rds/api/c_boundary.hpp"
#include "rds/api/library.hpp"
#include "transport/transports.hpp"

namespace librds {
namespace {

static_assert(static_cast<int>(LogLevel::kError) == RDS_LOG_ERROR &&
              static_cast<int>(LogLevel::kWarning) == RDS_LOG_WARNING &&
              static_cast<int>(LogLevel::kInfo) == RDS_LOG_INFO &&
              static_cast<int>(LogLevel::kDebug) == RDS_LOG_DEBUG);

// From a setting's short name to an entry of the form NAME=value. It belongs to the process and not
// to the Library, so that it lasts through a fork and rds_test_reset. It is never destroyed,
// because a program's exit handler may be the first to open a socket.
using SettingsFromCode = std::map<std::string_view, std::string>;
constinit SettingsFromCode* settings_from_code = nullptr;

std::string_view without_long_prefix(std::string_view name) {
  if (name.starts_with(setting::kLongPrefix)) name.remove_prefix(setting::kLongPrefix.size());
  return name;
}

// Checks one value by itself. Whether it fits the others shows when they are all read, so that a
// program can give them in any order.
Status check_setting_alone(const std::string& entry) {
  const std::array entries{entry.c_str(), "RDS_RECONNECT_MAX_DELAY_MS=1d"};
  return read_settings(entries).status();
}

Status set_setting_from_code(const char* name, const char* value) {
  if (name == nullptr) return {EFAULT, "the setting's name is a null pointer"};
  const std::vector<std::string_view> names = setting_names();
  const auto known = std::ranges::find(names, without_long_prefix(name));
  if (known == names.end()) return {EINVAL, concat("librds has no setting \"", name, "\"")};

  std::string entry = std::string(*known) + '=' + (value != nullptr ? value : "");
  // Under its short name, a bad RDS_HOST would be ignored as some other software's variable.
  if (setting::Variable::from(entry).is_foreign()) entry.insert(0, setting::kLongPrefix);
  if (Status checked = check_setting_alone(entry); !checked.ok()) return checked;

  const std::lock_guard lock(Library::mutex());
  if (Library::current() != nullptr) {
    return {EBUSY, concat("the settings have been read; set ", *known, " before the first socket")};
  }
  if (settings_from_code == nullptr) settings_from_code = new SettingsFromCode;
  if (value == nullptr) {
    settings_from_code->erase(*known);
  } else {
    settings_from_code->insert_or_assign(*known, std::move(entry));
  }
  return {};
}

// The settings that were last read. It lasts through a fork, and is never destroyed.
struct EarlierSettings {
  Settings settings;
  pid_t chooser = 0;  // The process that first named these TLS files
  bool has_opened_files = false;
};
constinit EarlierSettings* earlier_settings = nullptr;

// A forked child keeps its parent's TLS files unless it names others. So it finds them after a
// change of directory, and does not host addresses in plain after clearing its environment.
// Returns whether it has kept them.
bool inherit_tls(Settings& own, const Settings& parents) {
  if (!own.uses_tls()) {
    for (const TlsFile& file : kTlsFiles) {
      if (!file.is_named_in(own)) own.*file.path = parents.*file.path;
    }
    if (own.tls_exempt.empty()) own.tls_exempt = parents.tls_exempt;
  }
  const auto is_same = [&](const TlsFile& file) { return own.*file.path == parents.*file.path; };
  if (!std::ranges::all_of(kTlsFiles, is_same)) return false;
  own.tls_directory = parents.tls_directory;
  return true;
}

Result<Settings> read_and_check(Environment environment) {
  Result<Settings> settings = read_inheritable_settings(environment);
  if (!settings.ok()) return settings;
  if (Status checked = check_tls_settings(*settings, environment); !checked.ok()) return checked;
  // A forked child may have dropped the right to read the files, and needs them only if it hosts.
  if (earlier_settings->has_opened_files) return settings;
  if (Status checked = check_tls_files(*settings); !checked.ok()) return checked;
  earlier_settings->has_opened_files = settings->needs_tls_files();
  return settings;
}

}  // namespace

Result<Settings> read_inheritable_settings(Environment environment) {
  Result<Settings> settings = read_settings(environment);
  if (!settings.ok()) return settings;
  if (earlier_settings == nullptr) earlier_settings = new EarlierSettings;
  EarlierSettings& earlier = *earlier_settings;
  const bool has_secure_parent = earlier.settings.uses_tls() && earlier.chooser != ::getpid();
  if (has_secure_parent && inherit_tls(*settings, earlier.settings)) {
    earlier.settings = *settings;
  } else {
    earlier = {*settings, ::getpid()};
  }
  return settings;
}

void pass_on_tls_settings() { earlier_settings->chooser = 0; }

Result<Settings> read_configured_settings() {
  if (settings_from_code == nullptr) return read_and_check(process_environment());
  std::vector<const char*> entries;
  for (const auto& [name, entry] : *settings_from_code) entries.push_back(entry.c_str());
  for (const char* entry : process_environment()) {
    const std::string_view name = without_long_prefix(setting::Variable::from(entry).name);
    if (!settings_from_code->contains(name)) entries.push_back(entry);
  }
  return read_and_check(entries);
}

}  // namespace librds

using namespace librds;

const char* rds_version() { return RDS_LIBRARY_VERSION; }

int rds_set_setting(const char* name, const char* value) {
  return c_call([&] { return set_setting_from_code(name, value); });
}

int rds_set_log_callback(rds_log_callback* callback, void* user_data) {
  return c_call([&] {
    // Lines are written under this lock, so the old callback has returned once we have it.
    const std::lock_guard lock(Library::mutex());
    Log::divert_all({callback, user_data});
    return Status();
  });
}
