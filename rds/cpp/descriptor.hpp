// Part of <rds/rds.hpp>: the owner of a socket's descriptor.
#ifndef LIBRDS_CPP_DESCRIPTOR_HPP
#define LIBRDS_CPP_DESCRIPTOR_HPP

#include <sys/stat.h>

#include <memory>
#include <rds/cpp/error.hpp>

namespace rds {

namespace detail {

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_still_open()) rds_close(fd_);
  }

  std::error_code open() {
    fd_ = rds_socket(AF_RDS, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd_ >= 0) inode_ = inode_now();
    return error_of(fd_);
  }

  int fd() const { return fd_; }
  // False once something else has closed it, as rds_test_reset does. The number may be another
  // socket's by then.
  bool is_still_open() const { return fd_ >= 0 && inode_now() == inode_; }

 private:
  std::uint64_t inode_now() const {
    struct stat status {};
    return ::fstat(fd_, &status) == 0 ? status.st_ino : 0;
  }

  int fd_ = -1;
  std::uint64_t inode_ = 0;
};

}  // namespace detail

}  // namespace rds

#endif  // LIBRDS_CPP_DESCRIPTOR_HPP
