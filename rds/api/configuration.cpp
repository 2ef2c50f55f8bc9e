// rds_version, rds_set_setting and rds_set_log_callback.
#include "rds/api/configuration.hpp"

#include <unistd.h>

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

// The settings that were last read, and by whom. It lasts through a fork, and is never destroyed.
struct EarlierSettings {
  Settings settings;
  pid_t reader = 0;
};
constinit EarlierSettings* earlier_settings = nullptr;

// A forked child that clears its environment must not host addresses in plain.
void inherit_tls(Settings& own) {
  if (earlier_settings == nullptr) earlier_settings = new EarlierSettings;
  const Settings& parents = earlier_settings->settings;
  if (own.uses_tls() || !parents.uses_tls() || earlier_settings->reader == ::getpid()) {
    *earlier_settings = {own, ::getpid()};
    return;
  }
  for (const auto file : {&Settings::tls_psk_file, &Settings::tls_cert_file,
                          &Settings::tls_key_file, &Settings::tls_ca_file}) {
    if ((own.*file).empty()) own.*file = parents.*file;
  }
  if (own.tls_exempt.empty()) own.tls_exempt = parents.tls_exempt;
}

Result<Settings> read_and_check(Environment environment) {
  Result<Settings> settings = read_settings(environment);
  if (!settings.ok()) return settings;
  inherit_tls(*settings);
  if (Status checked = check_tls_settings(*settings, environment); !checked.ok()) return checked;
  return settings;
}

}  // namespace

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
