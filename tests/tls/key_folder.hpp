// Keys and certificates in a temporary folder, made with the openssl program as a user would.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace librds::tcp {

class KeyFolder {
 public:
  KeyFolder() : folder_(std::filesystem::temp_directory_path() / "librds-tls-XXXXXX") {
    if (::mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make a folder");
  }
  KeyFolder(const KeyFolder&) = delete;
  ~KeyFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  // A line for a file of shared keys.
  static std::string key(char digit) { return std::string(64, digit) + "\n"; }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }

  // Replaces the file in one step, and returns its path.
  std::string write(const std::string& name, const std::string& contents) const {
    std::ofstream(path("new"), std::ios::binary) << contents;
    std::filesystem::permissions(path("new"), std::filesystem::perms::owner_read);
    std::filesystem::rename(path("new"), path(name));
    return path(name);
  }

  std::string read(const std::string& name) const {
    std::ostringstream contents;
    contents << std::ifstream(path(name)).rdbuf();
    return contents.str();
  }

  // Each makes NAME.pem and NAME.key.
  void make_authority(const std::string& name) const { make(name, "-days 100"); }
  void make_certificate(const std::string& name, const std::string& address,
                        const std::string& authority = "ca", int days = 50) const {
    make(name, "-days " + std::to_string(days) + " -CA " + authority + ".pem -CAkey " + authority +
                   ".key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:" + address);
  }

  void run_openssl(const std::string& arguments) const {
    const std::string command = "cd '" + folder_ + "' && openssl " + arguments + " 2>errors";
    if (std::system(command.c_str()) != 0) throw std::runtime_error(command + read("errors"));
  }

 private:
  void make(const std::string& name, const std::string& options) const {
    run_openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=" + name +
                " -keyout " + name + ".key -out " + name + ".pem " + options);
  }

  std::string folder_;
};

}  // namespace librds::tcp
