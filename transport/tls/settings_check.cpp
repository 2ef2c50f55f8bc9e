// Refuses TLS settings that would protect less than their user believes.
#include "rds/io/clock.hpp"
#include "transport/tls/tls.hpp"
#include "transport/transports.hpp"

namespace librds {
namespace tls {
namespace {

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

}  // namespace tls

Status check_tls_settings(const Settings& settings, Environment environment) {
  if (Status status = tls::check_combination(settings); !status.ok()) return status;
  if (!settings.uses_tls()) return tls::check_nothing_is_blank(environment);
  if (Status status = tls::check_built_in(); !status.ok()) return status;
  // Such a process only demands TLS of its host. It needs no key, and must not be given one.
  if (settings.host == HostMode::kNever) return {};
  // The warnings are left to the keyring that serves the links.
  const Time now;
  Log silent(LogLevel::kOff, {}, now);
  return tls::open_keyring(settings, silent).status();
}

}  // namespace librds
