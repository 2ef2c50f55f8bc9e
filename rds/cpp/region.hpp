// Part of <rds/rds.hpp>: memory that is registered for one-sided operations.
#ifndef LIBRDS_CPP_REGION_HPP
#define LIBRDS_CPP_REGION_HPP

#include <memory>
#include <rds/cpp/descriptor.hpp>
#include <rds/cpp/options.hpp>
#include <utility>

namespace rds {

// Memory that peers may read and write, until this object or its socket is gone.
class [[nodiscard]] Region {
 public:
  Region() = default;
  Region(Region&& other) noexcept
      : descriptor_(std::move(other.descriptor_)), cookie_(other.cookie_) {}
  Region& operator=(Region other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(cookie_, other.cookie_);
    return *this;
  }
  ~Region() {
    const rds_free_mr_args free{cookie_, RDS_RDMA_INVALIDATE};
    if (const auto owner = descriptor_.lock(); owner && owner->is_still_open()) {
      rds_setsockopt(owner->fd(), SOL_RDS, RDS_FREE_MR, &free, sizeof free);
    }
  }

  Cookie cookie() const { return Cookie{cookie_}; }
  // Gives up ownership. Call it once a use-once region has been used: its key may be issued again.
  void release() { descriptor_.reset(); }

 private:
  friend class Socket;
  std::weak_ptr<const detail::Descriptor> descriptor_;
  std::uint64_t cookie_ = 0;
};

}  // namespace rds

#endif  // LIBRDS_CPP_REGION_HPP
