// Keeps the credentials in step with their files.
#include <algorithm>

#include "rds/base/allocation.hpp"
#include "transport/tls/credentials.hpp"
#include "transport/tls/openssl_session.hpp"

namespace librds::tls {
namespace {

class FileKeyring final : public Keyring {
 public:
  FileKeyring(const Settings& settings, Log& log, Clocks clocks)
      : log_(log), clocks_(std::move(clocks)) {
    if (kTlsPskFile.is_named_in(settings)) {
      files_.emplace_back(kTlsPskFile, settings);
    } else {
      for (const TlsFile& file : {kTlsKeyFile, kTlsCertFile, kTlsCaFile}) {
        files_.emplace_back(file, settings);
      }
    }
  }

  // Returns whether the credentials are new.
  Result<bool> load() {
    const CleanupHold hold;
    if (!hold) return kOpensslHasEnded;
    const OwnErrors errors;
    std::vector<FileContents> read;
    Text version;
    for (const FileSetting& file : files_) {
      Result<Secret> contents = file.read();
      if (!contents.ok()) return contents.status();
      const Fingerprint fingerprint = fingerprint_of(*contents);
      if (fingerprint.empty()) return Status(ENOMEM, "OpenSSL has no memory");
      version += fingerprint;
      read.push_back({&file, std::move(*contents)});
    }
    if (version == version_.view()) return false;

    Result<Credentials> made = read.size() == 1
                                   ? Credentials::from_shared_keys(read[0])
                                   : Credentials::from_certificates(read[1], read[0], read[2]);
    if (!made.ok()) return made.status();
    // The files are tried again at each reload, so an early certificate takes effect in its time.
    const Date today = clocks_.date();
    if (const char* flaw = made->flaw_at(today);
        flaw != nullptr && credentials_ && credentials_->flaw_at(today) == nullptr) {
      return files_[1].refuse(flaw);
    }
    credentials_ = std::make_shared<const Credentials>(std::move(*made));
    version_ = version;
    warn_of_flaws();
    return true;
  }

  bool reload() override {
    Result<bool> loaded = false;
    if (!try_allocating([&] { loaded = load(); })) return false;
    if (loaded.ok()) {
      last_complaint_ = "";
      return *loaded;
    }
    // These errors go away by themselves, and are not the files' fault.
    const std::array passing{ENOMEM, EMFILE, ENFILE, kOpensslHasEnded.code()};
    const Status& failure = loaded.status();
    if (std::ranges::count(passing, failure.code()) == 0 && last_complaint_ != failure.text()) {
      last_complaint_ = failure.text();
      log_.warning("TLS goes on with what its files held before: ", failure.text());
    }
    return false;
  }

  Result<std::unique_ptr<Session>> open_session(const Ends& ends) override {
    return OpensslSession::open(credentials_, ends, clocks_.date());
  }

  Date good_until(const Session& session) const override {
    return static_cast<const OpensslSession&>(session).good_until(credentials_);
  }

  Date certificate_expiry() const override { return credentials_->certificate_expiry; }
  const Clocks& clocks() const override { return clocks_; }

 private:
  void warn_of_flaws() {
    if (files_[0].is_readable_by_everyone()) {
      log_.warning(files_[0], " can be read by every user of this machine; use chmod o-r");
    }
    // The process starts all the same, because a renewal takes effect without a restart.
    if (const char* flaw = credentials_->flaw_at(clocks_.date())) {
      log_.warning(files_[1], " ", flaw, ", so peers will refuse this host");
    }
    if (credentials_->is_authority) {
      log_.warning(files_[1], " has CA:TRUE, so whoever has its key can pose as any member; make ",
                   "it with basicConstraints=CA:FALSE");
    }
  }

  Log& log_;
  Clocks clocks_;
  std::vector<FileSetting> files_;  // The file with the secret comes first.
  Text version_;                    // The fingerprints of the files that are in force
  Text last_complaint_;
  std::shared_ptr<const Credentials> credentials_;
};

}  // namespace

Result<std::unique_ptr<Keyring>> open_keyring(const Settings& settings, Log& log, Clocks clocks) {
  if (Status loaded = load_openssl(); !loaded.ok()) return loaded;
  auto keyring = std::make_unique<FileKeyring>(settings, log, std::move(clocks));
  if (const Result<bool> loaded = keyring->load(); !loaded.ok()) {
    // The errno of a missing file would mislead the caller of socket or bind.
    const int code = loaded.status().code();
    const bool is_shortage = code == ENOMEM || code == EMFILE || code == ENFILE;
    return Status(is_shortage ? code : EINVAL, loaded.status().text());
  }
  return std::unique_ptr<Keyring>(std::move(keyring));
}

}  // namespace librds::tls
