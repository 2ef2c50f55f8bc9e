// Takes the place of the TLS code in a build without OpenSSL.
#include "transport/tls/tls.hpp"
#include "transport/transports.hpp"

namespace librds {

Status tls::check_built_in() {
  return {ENOTSUP,
          "the RDS_TLS_* settings cannot be met: this librds was built without OpenSSL 3; install "
          "its headers (libssl-dev) and rebuild with -DRDS_WITH_TLS=ON"};
}

Result<std::unique_ptr<tls::Keyring>> tls::open_keyring(
    // NOLINTNEXTLINE(*-unnecessary-value-param): the real keyring keeps the clocks.
    const Settings& /*settings*/, Log& /*log*/, Clocks /*clocks*/) {
  return check_built_in();
}

void call_before_tls_ends(void (* /*handler*/)()) {}

}  // namespace librds
