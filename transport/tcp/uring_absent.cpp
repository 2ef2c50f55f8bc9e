// Takes the place of uring.cpp in a build without liburing.
#include "transport/tcp/uring.hpp"

namespace librds::tcp {
namespace {

class AbsentRing final : public BatchRing {
 public:
  const Status& status() const override { return status_; }
  void run(std::span<Operation> operations) override {
    for (Operation& operation : operations) operation.result = kNotRun;
  }

 private:
  Status status_{ENOSYS, "librds was built without liburing"};
};

}  // namespace

std::unique_ptr<BatchRing> make_batch_ring() { return std::make_unique<AbsentRing>(); }

}  // namespace librds::tcp
