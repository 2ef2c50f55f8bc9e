// Refuses TLS settings that would protect less than their user believes.
#include "rds/io/clock.hpp"
#include "transport/tls/tls.hpp"
#include "transport/transports.hpp"

namespace librds {
namespace tls {
namespace {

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
  for (const TlsFile& file : kTlsFiles) {
    for (const std::string_view prefix : {setting::kLongPrefix, std::string_view()}) {
      if (!setting::find_entry(environment, prefix, file.variable)) continue;
      return {EINVAL, concat(prefix, file.variable,
                             " is set but blank: name a file, or unset it for plain links")};
    }
  }
  return {};
}

Status check_combination(const Settings& settings) {
  const char* given = nullptr;
  const char* missing = nullptr;
  for (const TlsFile& file : {kTlsCertFile, kTlsKeyFile, kTlsCaFile}) {
    (file.is_named_in(settings) ? given : missing) = file.variable;
  }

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

}  // namespace tls

Status check_tls_settings(const Settings& settings, Environment environment) {
  if (Status status = tls::check_combination(settings); !status.ok()) return status;
  if (!settings.uses_tls()) {
    const Status status = tls::check_nothing_is_blank(environment);
    return status.ok() ? tls::check_key_is_not_misnamed(environment) : status;
  }
  return tls::check_built_in();
}

Status check_tls_files(const Settings& settings) {
  if (!settings.needs_tls_files()) return {};
  // The warnings are left to the keyring that serves the links.
  const Time now;
  Log silent(LogLevel::kOff, {}, now);
  return tls::open_keyring(settings, silent).status();
}

}  // namespace librds
