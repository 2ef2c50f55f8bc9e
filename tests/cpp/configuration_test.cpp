// Settings and the log from code.
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cpp/fixture.hpp"

namespace rds::test {
namespace {

class Configuration : public testing::Test {
 protected:
  Configuration() {
    rds_test_reset();
    setenv("RDS_TRANSPORT", "loop", 1);
  }
  ~Configuration() override {
    rds_test_reset();
    rds_set_log_callback(nullptr, nullptr);
    for (const char* name : names_) rds_set_setting(name, nullptr);
    for (const char* name : {"RDS_MAX_BUFFER", "LIBRDS_MAX_BUFFER", "RDS_ALOW"}) unsetenv(name);
  }

  // The errno, or 0.
  int set(const char* name, const char* value) {
    names_.push_back(name);
    return rds_set_setting(name, value) == 0 ? 0 : errno;
  }

  // RDS_MAX_BUFFER, as the library has read it.
  static std::size_t largest_buffer() {
    Socket socket(kAlice);
    socket.set_send_buffer(1 << 30);
    return socket.send_buffer();
  }

 private:
  std::vector<const char*> names_;
};

TEST_F(Configuration, TheVersionIsTheProjects) { EXPECT_STREQ(rds_version(), EXPECTED_VERSION); }

TEST_F(Configuration, CodeWinsOverBothSpellingsUntilItIsTakenBack) {
  setenv("RDS_MAX_BUFFER", "not a size", 1);
  setenv("LIBRDS_MAX_BUFFER", "16k", 1);
  ASSERT_EQ(set("LIBRDS_MAX_BUFFER", "64k"), 0);
  ASSERT_EQ(set("RDS_MAX_BUFFER", "8KiB"), 0);
  EXPECT_EQ(largest_buffer(), 8192);
  rds_test_reset();
  EXPECT_EQ(largest_buffer(), 8192);
  rds_test_reset();
  ASSERT_EQ(set("RDS_MAX_BUFFER", ""), 0);
  EXPECT_EQ(largest_buffer(), 64 << 20);
  rds_test_reset();
  ASSERT_EQ(set("RDS_MAX_BUFFER", nullptr), 0);
  EXPECT_EQ(largest_buffer(), 16384);
}

TEST_F(Configuration, ABadCallNamesItsCauseAndChangesNothing) {
  ASSERT_EQ(set("RDS_MAX_BUFFER", "8k"), 0);
  EXPECT_EQ(set("RDS_MAX_BUFFER", "plenty"), EINVAL);
  EXPECT_TRUE(last_error().starts_with("RDS_MAX_BUFFER='plenty' is not valid")) << last_error();
  EXPECT_EQ(set("RDS_ALOW", "10.0.0.0/8"), EINVAL);
  EXPECT_EQ(last_error(), "librds has no setting \"RDS_ALOW\"");
  EXPECT_EQ(set("RDS_LOG=debug", ""), EINVAL);
  EXPECT_EQ(set("RDS_HOST", "nevr"), EINVAL);
  EXPECT_EQ(set("RDS_ALLOW", " "), EINVAL);
  EXPECT_EQ(set(nullptr, "1"), EFAULT);
  EXPECT_EQ(largest_buffer(), 8192);
  EXPECT_EQ(set("RDS_MAX_BUFFER", "16k"), EBUSY);
}

TEST_F(Configuration, SettingsThatDependOnEachOtherComeInAnyOrder) {
  for (const char* name : {"RDS_TLS_CERT_FILE", "RDS_TLS_KEY_FILE", "RDS_TLS_CA_FILE"}) {
    EXPECT_EQ(set(name, "file.pem"), 0) << last_error();
    EXPECT_EQ(set(name, nullptr), 0) << last_error();
  }
  ASSERT_EQ(set("RDS_RECONNECT_MIN_DELAY_MS", "2s"), 0);
  EXPECT_EQ(thrown(largest_buffer), EINVAL);
  ASSERT_EQ(set("RDS_RECONNECT_MAX_DELAY_MS", "3s"), 0);
  EXPECT_EQ(thrown(largest_buffer), 0);
}

TEST_F(Configuration, AForkedChildKeepsTheSettings) {
  ASSERT_EQ(set("RDS_MAX_BUFFER", "8k"), 0);
#ifndef __SANITIZE_THREAD__  // TSan lets no child of a process with threads start one.
  ASSERT_EQ(largest_buffer(), 8192);
#endif
  const pid_t child = fork();
  if (child == 0) _exit(largest_buffer() == 8192 ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

// The warning about a misspelt setting is written while the first socket starts the library.
TEST_F(Configuration, TheCallbackGetsTheLogInPlaceOfStderr) {
  struct Seen {
    int level = 0;
    std::string line;
    int error_of_nested_call = 0;
  } seen;
  const auto callback = [](int level, const char* line, void* user_data) {
    const int result = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
    const int error = result < 0 ? errno : 0;
    *static_cast<Seen*>(user_data) = {level, line, error};
  };
  const auto stderr_of_start = [] {
    testing::internal::CaptureStderr();
    largest_buffer();
    rds_test_reset();
    return testing::internal::GetCapturedStderr();
  };
  setenv("RDS_ALOW", "1", 1);
  ASSERT_EQ(set("RDS_LOG", "warning"), 0);
  ASSERT_EQ(rds_set_log_callback(callback, &seen), 0);
  EXPECT_EQ(stderr_of_start(), "");
  EXPECT_EQ(seen.level, RDS_LOG_WARNING);
  EXPECT_TRUE(seen.line.starts_with("RDS_ALOW is ignored")) << seen.line;
  EXPECT_EQ(seen.error_of_nested_call, EDEADLK);

  const std::string line = std::exchange(seen.line, "");
  ASSERT_EQ(set("RDS_LOG", "error"), 0);
  EXPECT_EQ(stderr_of_start(), "");
  ASSERT_EQ(set("RDS_LOG", "warning"), 0);
  ASSERT_EQ(rds_set_log_callback(nullptr, nullptr), 0);
  EXPECT_EQ(stderr_of_start(), "librds: warning: " + line + '\n');
  EXPECT_EQ(seen.line, "");
}

TEST_F(Configuration, TheCppFormsOwnTheCallbackAndContainWhatItThrows) {
  EXPECT_EQ(version(), EXPECTED_VERSION);
  EXPECT_EQ(thrown([] { set_setting("RDS_LOG", std::string("off\0x", 5)); }), EINVAL);
  setenv("RDS_ALOW", "1", 1);
  ASSERT_EQ(set("RDS_LOG", "off"), 0);
  set_setting("RDS_LOG", "warning");
  const auto levels = std::make_shared<std::vector<LogLevel>>();
  set_log_callback([levels](LogLevel level, std::string_view /*line*/) {
    levels->push_back(level);
    throw std::runtime_error("from the callback");
  });
  largest_buffer();
  EXPECT_EQ(thrown([] { set_setting("RDS_LOG", std::nullopt); }), EBUSY);
  set_log_callback(nullptr);
  EXPECT_EQ(*levels, std::vector{LogLevel::kWarning});
  EXPECT_EQ(levels.use_count(), 1);
}

}  // namespace
}  // namespace rds::test
