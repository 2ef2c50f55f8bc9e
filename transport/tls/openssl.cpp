#include "transport/tls/openssl.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "rds/base/allocation.hpp"
#include "rds/io/clock.hpp"
#include "transport/tls/tls.hpp"
#include "transport/transports.hpp"

namespace librds {
namespace tls {

constinit Openssl openssl{};

namespace {

// The libraries have to be of the version that the headers describe.
constexpr const char* kLibssl = "libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
constexpr const char* kLibcrypto = "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
#ifdef RTLD_DEEPBIND
constexpr int kDeepBinding = RTLD_DEEPBIND;
#else
constexpr int kDeepBinding = 0;
#endif
// The wait for CleanupHolds is limited: a thread that has one may be stopped, or may be exiting.
constexpr std::chrono::milliseconds kPatienceForHolds{500};

constinit std::atomic<bool> has_ended = false;
constinit std::atomic<int> holds = 0;
constinit std::atomic<void (*)()> before_end = nullptr;

void stop_using_openssl() {
  has_ended = true;
  for (const Time end = clock_now() + kPatienceForHolds; holds > 0 && clock_now() < end;) {
    std::this_thread::yield();
  }
}

void finish_handshakes() {
  if (void (*handler)() = before_end) handler();
}

// A program may export an OpenSSL of its own, of any version, which would then get the calls that
// libssl means for libcrypto. Deep binding prevents that, but it also bypasses the program's
// malloc, and a sanitizer ends a program that asks for it. So it is used only where it is needed.
int binding_for_libssl(void* loaded_libcrypto) {
  constexpr const char* kInEveryVersion = "CRYPTO_malloc";
  const void* first = ::dlsym(RTLD_DEFAULT, kInEveryVersion);
  const bool is_foreign = first != nullptr && (loaded_libcrypto == nullptr ||
                                               first != ::dlsym(loaded_libcrypto, kInEveryVersion));
  const bool is_sanitized = ::dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  return is_foreign && !is_sanitized ? kDeepBinding : 0;
}

Status find_functions(void* library) {
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(library, name));
    if (function == nullptr) missing = name;
  };
#define LIBRDS_FIND_FUNCTION(name) find(openssl.name, #name);
  LIBRDS_OPENSSL_FUNCTIONS(LIBRDS_FIND_FUNCTION)
#undef LIBRDS_FIND_FUNCTION
  if (missing == nullptr) return {};
  return {ENOTSUP, concat("TLS cannot be used: ", kLibssl, " lacks ", missing)};
}

}  // namespace

Status check_built_in() { return {}; }

Status load_openssl() {
  if (openssl.context != nullptr) return {};
  void* libcrypto = ::dlopen(kLibcrypto, RTLD_LAZY | RTLD_NOLOAD);
  const bool is_programs_too = libcrypto != nullptr;
  void* library =
      ::dlopen(kLibssl, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE | binding_for_libssl(libcrypto));
  if (library == nullptr) {
    return {ENOTSUP, concat("TLS needs OpenSSL, which cannot be loaded: ", ::dlerror())};
  }
  if (Status found = find_functions(library); !found.ok()) return found;

  // Whoever starts OpenSSL first decides whether it cleans up at exit. That would be before librds
  // has sent the program's last messages, and gains nothing.
  if (openssl.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) != 1) return kOpensslHasEnded;
  const OwnErrors errors;
  // atexit and OPENSSL_atexit both run handlers in reverse order, so ours come before OpenSSL's
  // own.
  if (openssl.OPENSSL_init_ssl(OPENSSL_INIT_LOAD_SSL_STRINGS, nullptr) == 1 &&
      openssl.OPENSSL_atexit(stop_using_openssl) == 1 &&
      (!is_programs_too || std::atexit(finish_handshakes) == 0)) {
    openssl.context = openssl.OSSL_LIB_CTX_new();
  }
  if (openssl.context != nullptr) return {};
  return {ENOMEM, concat("cannot start OpenSSL: ", openssl_error_text())};
}

RDS_COLD void OwnErrors::set_aside() {
  const auto text = [](const char* letters) { return letters != nullptr ? letters : ""; };
  const bool has_all = try_allocating([&] {
    const char* file = nullptr;
    const char* function = nullptr;
    const char* data = nullptr;
    int line = 0;
    int flags = 0;
    while (const auto code = openssl.ERR_get_error_all(&file, &line, &function, &data, &flags)) {
      programs_.push_back({code, text(file), line, text(function)});
      if ((flags & ERR_TXT_STRING) != 0) programs_.back().data = text(data);
    }
  });
  if (!has_all) openssl.ERR_clear_error();
}

RDS_COLD void OwnErrors::put_back() {
  openssl.ERR_clear_error();
  for (const Error& error : programs_) {
    openssl.ERR_new();
    openssl.ERR_set_debug(error.file.c_str(), error.line, error.function.c_str());
    openssl.ERR_set_error(ERR_GET_LIB(error.code), ERR_GET_REASON(error.code),
                          error.data ? "%s" : nullptr, error.data ? error.data->c_str() : nullptr);
  }
}

// A hold is counted before it looks at the flag, and stop_using_openssl does the two the other way
// round. So one of them sees the other.
CleanupHold::CleanupHold() {
  ++holds;
  is_held_ = !has_ended;
}

CleanupHold::~CleanupHold() { --holds; }

const char* openssl_error_text() {
  const char* text = openssl.ERR_reason_error_string(openssl.ERR_peek_error());
  return text != nullptr ? text : "OpenSSL gives no reason";
}

}  // namespace tls

void call_before_tls_ends(void (*handler)()) { tls::before_end = handler; }

}  // namespace librds
