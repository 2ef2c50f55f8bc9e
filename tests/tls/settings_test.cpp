// The TLS settings, and the files that they name.
#include <sys/stat.h>

#include "tests/tls/secure_cluster.hpp"
#include "transport/transports.hpp"

namespace librds::tcp {
namespace {

class TlsSettings : public testing::Test, public SecureCluster {
 protected:
  std::string complaint(std::vector<const char*> environment = {}) const {
    Status status = check_tls_settings(settings, environment);
    if (status.ok()) status = check_tls_files(settings);
    EXPECT_TRUE(status.ok() || status.code() == EINVAL);
    return status.text();
  }
};

TEST_F(TlsSettings, EverySpellingOfAKeyIsTheSameKey) {
  const std::string lower = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
  const std::string upper = "00112233445566778899AABBCCDDEEFF00112233445566778899AABBCCDDEEFF";
  use_keys("large", lower + "\n");
  large = &start(kLarger);
  for (const std::string& spelling :
       {lower, lower + "\r\n", "\n\r\n" + lower + "\n\n", upper + "\n", " " + lower + "\t\n",
        "\xef\xbb\xbf# March\n" + lower}) {
    use_keys("small", spelling);
    EXPECT_EQ(complaint(), "");
    small = &start(kSmaller);
    send_up();
    EXPECT_TRUE(delivers()) << spelling;
    kill(*small);
  }
}

TEST_F(TlsSettings, AWrongKeyFileIsRefusedByNameAndNeverQuoted) {
  const std::string digits(64, 'c');
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "holds no key"},
      {"\n# only a comment\n", "holds no key"},
      {digits.substr(2), "too short on line 1: 62 digits"},
      {digits + "\n\n" + digits.substr(32), "too short on line 3"},
      {digits + "c", "65 digits"},
      {digits + digits + "cc", "130 digits"},
      {"0x" + digits, "other than hexadecimal"},
      {digits + std::string(1, '\0'), "other than hexadecimal"},
      {std::string(2 << 20, 'c'), "larger than 1 MiB"}};
  for (const auto& [contents, words] : cases) {
    use_keys("bad", contents);
    EXPECT_HAS(complaint(), "RDS_TLS_PSK_FILE='" + files.path("bad") + "'");
    EXPECT_HAS(complaint(), words);
    EXPECT_EQ(complaint().find("cccccccc"), std::string::npos);
  }
  settings.tls_psk_file = files.path("missing\n");
  EXPECT_HAS(complaint(), "missing?' cannot be read: No such file");
  ASSERT_EQ(::mkfifo(files.path("pipe").c_str(), 0600), 0);
  for (const char* name : {"pipe", "."}) {
    settings.tls_psk_file = files.path(name);
    EXPECT_HAS(complaint(), "is not a regular file");
  }
}

TEST_F(TlsSettings, AKeyInPlaceOfItsFilesNameIsNotShown) {
  use_nothing();
  settings.tls_psk_file = std::string(64, 'c');
  EXPECT_HAS(complaint(), "RDS_TLS_PSK_FILE (not shown");
  EXPECT_EQ(complaint().find("cccccccc"), std::string::npos);
  use_certificate("host", kSmaller);
  settings.tls_key_file = files.read("host.key");
  EXPECT_HAS(complaint(), "RDS_TLS_KEY_FILE (not shown");
}

TEST_F(TlsSettings, AWrongCertificateFileIsRefusedByName) {
  use_certificate("host", kSmaller);
  EXPECT_EQ(complaint(), "");
  files.run_openssl("pkey -in host.key -aes128 -passout pass:secret -out locked.key");
  files.run_openssl("genpkey -algorithm ed25519 -out other-kind.key");
  files.write("cut.pem", files.read("ca.pem") + files.read("ca.pem").substr(0, 200));
  files.write("empty", "");
  struct Case {
    std::string Settings::*setting;
    const char* variable;
    const char* file;
    const char* words;
  };
  const Settings right = settings;
  for (const Case& wrong : {
           Case{&Settings::tls_cert_file, "RDS_TLS_CERT_FILE", "host.key", "holds no certificate"},
           {&Settings::tls_key_file, "RDS_TLS_KEY_FILE", "host.pem", "holds no private key"},
           {&Settings::tls_key_file, "RDS_TLS_KEY_FILE", "locked.key", "holds no private key"},
           {&Settings::tls_key_file, "RDS_TLS_KEY_FILE", "ca.key", "is not the key of"},
           {&Settings::tls_key_file, "RDS_TLS_KEY_FILE", "other-kind.key", "is not the key of"},
           {&Settings::tls_ca_file, "RDS_TLS_CA_FILE", "empty", "holds no certificate"},
           {&Settings::tls_ca_file, "RDS_TLS_CA_FILE", "cut.pem", "holds a damaged certificate"},
           {&Settings::tls_ca_file, "RDS_TLS_CA_FILE", "missing", "cannot be read"},
       }) {
    settings = right;
    settings.*wrong.setting = files.path(wrong.file);
    EXPECT_HAS(complaint(),
               concat(wrong.variable, "='", files.path(wrong.file), "' ", wrong.words).c_str());
  }
}

TEST_F(TlsSettings, OneFileMayHoldAChainAndItsKey) {
  files.make_authority("ca");
  files.run_openssl(
      "req -x509 -newkey ed25519 -noenc -subj /CN=middle -CA ca.pem -CAkey ca.key "
      "-keyout middle.key -out middle.pem");
  use_certificate("small", kSmaller, 20, "middle");
  settings.tls_cert_file = settings.tls_key_file = files.write(
      "all", files.read("small.key") + files.read("small.pem") + files.read("middle.pem"));
  small = &start(kSmaller);
  use_certificate("large", kLarger);
  large = &start(kLarger);
  EXPECT_TRUE(exchanges());
}

TEST_F(TlsSettings, HalfOfAChoiceIsRefused) {
  use_nothing();
  EXPECT_EQ(complaint({"RDS_LOG="}), "");
  EXPECT_HAS(complaint({"RDS_TLS_PSK_FILE="}), "RDS_TLS_PSK_FILE is set but blank");
  EXPECT_HAS(complaint({"LIBRDS_TLS_CERT_FILE= "}), "LIBRDS_TLS_CERT_FILE is set but blank");
  EXPECT_HAS(complaint({"RDS_TLS_PSK=/etc/rds.key"}), "RDS_TLS_PSK is no setting");
  EXPECT_EQ(complaint({"RDS_TLS=true", "RDS_TLS_CA=amazon.pem"}), "");
  settings.tls_exempt = {*AddressRange::parse("10.0.0.0/8")};
  EXPECT_HAS(complaint(), "RDS_TLS_EXEMPT is set without");
  settings.tls_ca_file = "ca.pem";
  EXPECT_HAS(complaint(), "RDS_TLS_CA_FILE is set but RDS_TLS_KEY_FILE is not");
  settings.tls_psk_file = "key";
  EXPECT_HAS(complaint(), "either a shared key or certificates");

  use_keys("key", KeyFolder::key('a'));
  EXPECT_EQ(complaint({"RDS_TLS_CERT_FILE="}), "");
}

TEST_F(TlsSettings, AProcessThatNeverHostsReadsNoKey) {
  settings.tls_psk_file = files.path("missing");
  settings.host = HostMode::kNever;
  EXPECT_EQ(complaint(), "");
}

TEST_F(TlsSettings, WarnsOfASecretThatEveryoneCanRead) {
  use_keys("key", KeyFolder::key('a'));
  ASSERT_EQ(::chmod(settings.tls_psk_file.c_str(), 0640), 0);
  EXPECT_EQ(start(kSmaller).log, "");
  ASSERT_EQ(::chmod(settings.tls_psk_file.c_str(), 0644), 0);
  EXPECT_HAS(start(kLarger).log, "key' can be read by every user");
  use_certificate("host", kThird);
  ASSERT_EQ(::chmod(settings.tls_key_file.c_str(), 0644), 0);
  EXPECT_HAS(start(kThird).log, "host.key' can be read by every user");
}

TEST_F(TlsSettings, WarnsOfACertificateThatMaySignOthers) {
  use_certificate("host", kSmaller);
  EXPECT_EQ(start(kSmaller).log, "");
  settings.tls_cert_file = files.path("ca.pem");
  settings.tls_key_file = files.path("ca.key");
  EXPECT_HAS(start(kLarger).log, "ca.pem' has CA:TRUE");
}

}  // namespace
}  // namespace librds::tcp
