// Two nodes with TLS on the fake network, in either mode.
#pragma once

#include <gtest/gtest.h>

#include "tests/tcp/cluster.hpp"
#include "tests/tls/key_folder.hpp"

namespace librds::tcp {

enum class TlsMode : std::uint8_t { kSharedKey, kCertificates };

inline std::string name_of_mode(const testing::TestParamInfo<TlsMode>& info) {
  return info.param == TlsMode::kSharedKey ? "SharedKey" : "Certificates";
}

#define EXPECT_HAS(text, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, std::string(text))

class SecureCluster : public Cluster {
 public:
  void use_nothing() {
    settings.tls_psk_file = settings.tls_cert_file = settings.tls_key_file = "";
    settings.tls_ca_file = "";
    settings.tls_exempt.clear();
  }

  void use_keys(const std::string& name, const std::string& lines) {
    use_nothing();
    settings.tls_psk_file = files.write(name, lines);
  }

  void use_certificate(const std::string& name, const Address& named, int days = 50,
                       const std::string& authority = "ca") {
    use_nothing();
    for (const std::string& needed : {std::string("ca"), authority}) {
      if (files.read(needed + ".pem").empty()) files.make_authority(needed);
    }
    files.make_certificate(name, named.to_string(), authority, days);
    settings.tls_cert_file = files.path(name + ".pem");
    settings.tls_key_file = files.path(name + ".key");
    settings.tls_ca_file = files.path("ca.pem");
  }

  // Sets what a member with this address has.
  void use(TlsMode mode, const std::string& name, const Address& address) {
    mode == TlsMode::kSharedKey ? use_keys(name, KeyFolder::key('a'))
                                : use_certificate(name, address);
  }

  // With a `place`, the larger node can be reached only there.
  void start_both(TlsMode mode, std::optional<Address> place = {}) {
    use(mode, "small", kSmaller);
    small = &start(kSmaller);
    use(mode, "large", kLarger);
    large = &start(kLarger, place);
  }

  void send_up(std::size_t size = 100) {
    small->send(kLarger, to_large.emplace_back(payload_of(to_large.size(), size)));
  }
  void send_down(std::size_t size = 100) {
    large->send(kSmaller, to_small.emplace_back(payload_of(to_small.size(), size)));
  }
  bool has_delivered_all() { return small->read() == to_small && large->read() == to_large; }
  bool delivers(Duration limit = 10s) {
    return run_until([this] { return has_delivered_all(); }, limit);
  }
  bool exchanges() {
    send_up();
    send_down();
    return delivers();
  }
  LinkInfo link_of_small() { return small->connection(kLarger).link().info(); }
  LinkInfo link_of_large() { return large->connection(kSmaller).link().info(); }

  KeyFolder files;
  Process* small = nullptr;
  Process* large = nullptr;
  Texts to_small;
  Texts to_large;
};

}  // namespace librds::tcp
