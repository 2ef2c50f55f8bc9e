// Refuses TLS settings that would protect less than their user believes.
#include <unistd.h>

#include <filesystem>

#include "rds/io/clock.hpp"
#include "transport/tls/tls.hpp"
#include "transport/transports.hpp"

namespace librds {
namespace tls {
namespace {

// The files that the settings last named. It lasts through a fork, and is never destroyed, because
// a program's exit handler may be the first to open a socket.
struct NamedFiles {
  std::array<std::string, 4> paths;
  std::filesystem::path directory;
  pid_t accepted_by = 0;
};
constinit NamedFiles* named_files = nullptr;

NamedFiles& remember_files(const Settings& settings) {
  const std::array paths{settings.tls_psk_file, settings.tls_cert_file, settings.tls_key_file,
                         settings.tls_ca_file};
  if (named_files == nullptr) named_files = new NamedFiles;
  if (named_files->paths != paths || named_files->accepted_by == 0) {
    std::error_code ignored;
    *named_files = {paths, std::filesystem::current_path(ignored)};
  }
  return *named_files;
}

// A misspelt RDS_TLS_PSK_FILE would leave the links plain. Unlike the certificate settings, it has
// no companion whose check would reveal the mistake.
Status check_key_is_not_misnamed(Environment environment) {
  for (const char* entry : environment) {
    const std::string_view name = setting::Variable::from(entry).name;
    if (!name.starts_with("RDS_TLS_PSK") && !name.starts_with("LIBRDS_TLS_PSK")) continue;
    return {EINVAL, concat(name, " is no setting, so every link would be plain: put the key in a ",
                           "file, and name that in RDS_TLS_PSK_FILE")};
  }
  return {};
}

// RDS_TLS_PSK_FILE="$KEY" with no such variable has to fail, and not leave the links plain.
Status check_nothing_is_blank(Environment environment) {
  for (const char* name :
       {"RDS_TLS_PSK_FILE", "RDS_TLS_CERT_FILE", "RDS_TLS_KEY_FILE", "RDS_TLS_CA_FILE"}) {
    for (const std::string_view prefix : {setting::kLongPrefix, std::string_view()}) {
      if (!setting::find_entry(environment, prefix, name)) continue;
      return {EINVAL,
              concat(prefix, name, " is set but blank: name a file, or unset it for plain links")};
    }
  }
  return {};
}

Status check_combination(const Settings& settings) {
  const std::array<std::pair<const char*, bool>, 3> certificate_files{
      {{"RDS_TLS_CERT_FILE", !settings.tls_cert_file.empty()},
       {"RDS_TLS_KEY_FILE", !settings.tls_key_file.empty()},
       {"RDS_TLS_CA_FILE", !settings.tls_ca_file.empty()}}};
  const char* given = nullptr;
  const char* missing = nullptr;
  for (const auto& [name, is_given] : certificate_files) (is_given ? given : missing) = name;

  if (given != nullptr && !settings.tls_psk_file.empty()) {
    return {EINVAL, concat("RDS_TLS_PSK_FILE and ", given,
                           " are both set: use either a shared key or certificates")};
  }
  if (given != nullptr && missing != nullptr) {
    return {EINVAL, concat(given, " is set but ", missing, " is not: certificates need all of ",
                           "RDS_TLS_CERT_FILE, RDS_TLS_KEY_FILE and RDS_TLS_CA_FILE")};
  }
  if (!settings.uses_tls() && !settings.tls_exempt.empty()) {
    return {EINVAL,
            "RDS_TLS_EXEMPT is set without RDS_TLS_PSK_FILE or RDS_TLS_CERT_FILE, so every link "
            "would be plain: give it a key, or unset it"};
  }
  return {};
}

}  // namespace

Clocks Clocks::of_system() {
  return {[] { return Date(std::chrono::floor<std::chrono::seconds>(wall_clock_now())); },
          [] { return clock_now().time_since_epoch(); }};
}

std::string absolute_path(const std::string& path) {
  std::error_code ignored;
  return (named_files != nullptr ? named_files->directory
                                 : std::filesystem::current_path(ignored)) /
         path;
}

}  // namespace tls

Status check_tls_settings(const Settings& settings, Environment environment) {
  if (Status status = tls::check_combination(settings); !status.ok()) return status;
  if (!settings.uses_tls()) {
    const Status status = tls::check_nothing_is_blank(environment);
    return status.ok() ? tls::check_key_is_not_misnamed(environment) : status;
  }
  if (Status status = tls::check_built_in(); !status.ok()) return status;
  // A process that never hosts only demands TLS of its host. It needs no key, and must not be given
  // one.
  if (settings.host == HostMode::kNever) return {};
  // A forked child may have dropped the right to read the files, and needs them only if it hosts.
  tls::NamedFiles& files = tls::remember_files(settings);
  if (files.accepted_by != 0 && files.accepted_by != ::getpid()) return {};
  // The warnings are left to the keyring that serves the links.
  const Time now;
  Log silent(LogLevel::kOff, {}, now);
  Status opened = tls::open_keyring(settings, silent).status();
  if (opened.ok()) files.accepted_by = ::getpid();
  return opened;
}

}  // namespace librds
