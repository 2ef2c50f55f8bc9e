// A build without OpenSSL.
#include <gtest/gtest.h>

#include "transport/transports.hpp"

namespace librds {
namespace {

TEST(TlsAbsent, TheSettingsAreRefusedEvenInAProcessThatNeverHosts) {
  EXPECT_TRUE(check_tls_settings({}, {}).ok());
  for (const HostMode host : {HostMode::kAuto, HostMode::kNever}) {
    Settings settings;
    settings.host = host;
    settings.tls_psk_file = "/etc/rds.key";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "built without OpenSSL",
                        check_tls_settings(settings, {}).text());
  }
}

}  // namespace
}  // namespace librds
