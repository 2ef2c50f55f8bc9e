#include "transport/tcp/uring.hpp"

#include <liburing.h>

#include <array>
#include <optional>

#include "rds/base/unique_fd.hpp"
#include "rds/io/unforked_memory.hpp"

namespace librds::tcp {
namespace {

// IORING_ACCEPT_DONTWAIT, from Linux 6.10. Without it an accept waits, even on a non-blocking
// socket.
constexpr std::uint16_t kAcceptWithoutWaiting = 1U << 1;

Status refusal(int error) {
  const char* cause = "";
  if (error == EPERM || error == EACCES) {
    cause =
        "; a seccomp filter, such as a container's default, or kernel.io_uring_disabled bars it";
  } else if (error == ENOSYS) {
    cause = "; the kernel lacks it, or a seccomp filter hides it";
  } else if (error == ENOMEM) {
    cause = "; the limit on locked memory (ulimit -l) may be too low";
  }
  return {error, concat("io_uring is refused: ", errno_text(error), cause)};
}

// From version 2.2, liburing keeps a second copy of the ring's descriptor.
void set_descriptor(auto& ring, int fd) {
  ring.ring_fd = fd;
  if constexpr (requires { ring.enter_ring_fd; }) ring.enter_ring_fd = fd;
}

UnforkedMemory unforked(void* start, std::size_t size) {
  return UnforkedMemory({static_cast<std::byte*>(start), size});
}

class Ring : Pinned {
 public:
  explicit Ring(unsigned entries) {
    const StandardNumbersReserved reserved;
    error_ = -::io_uring_queue_init(entries, &ring_, 0);
    if (error_ != 0) return;
    descriptor_ = UniqueFd(ring_.ring_fd);
    if (!descriptor_) error_ = EMFILE;
    set_descriptor(ring_, descriptor_.get());
    memory_ = {unforked(ring_.sq.ring_ptr, ring_.sq.ring_sz),
               unforked(ring_.cq.ring_ptr, ring_.cq.ring_sz),
               unforked(ring_.sq.sqes, *ring_.sq.kring_entries * sizeof(io_uring_sqe))};
  }
  ~Ring() {
    if (memory_[0].bytes().empty()) return;
    // The descriptor's owner closes it, if the number is still the library's.
    set_descriptor(ring_, -1);
    ::io_uring_queue_exit(&ring_);
  }

  int error() const { return error_; }
  io_uring* get() { return &ring_; }

  // Takes the next completion, waiting for it if need be. Returns 0 or an errno.
  int take(io_uring_cqe& completion) {
    io_uring_cqe* next = nullptr;
    int result = -EINTR;
    while (result == -EINTR) result = ::io_uring_wait_cqe(&ring_, &next);
    if (result != 0) return -result;
    completion.user_data = next->user_data;
    completion.res = next->res;
    ::io_uring_cqe_seen(&ring_, next);
    return 0;
  }

 private:
  io_uring ring_{};
  int error_ = 0;
  UniqueFd descriptor_;
  std::array<UnforkedMemory, 3> memory_;
};

class KernelRing final : public BatchRing {
 public:
  KernelRing() {
    if (ring_.error() != 0) {
      status_ = refusal(ring_.error());
    } else if ((ring_.get()->features & IORING_FEAT_NATIVE_WORKERS) == 0) {
      status_ = {ENOSYS, "this kernel's io_uring is too old; librds needs that of Linux 5.12"};
    } else {
      // A trial request shows whether submitting is allowed too.
      Operation trial{Operation::Kind::kAccept, -1};
      run({&trial, 1});
    }
  }

  const Status& status() const override { return status_; }

  void run(std::span<Operation> operations) override {
    std::optional<StandardNumbersReserved> reserved;
    int prepared = 0;
    for (std::size_t i = 0; i < operations.size(); ++i) {
      operations[i].result = kNotRun;
      if (!status_.ok() || (operations[i].kind == Operation::Kind::kAccept && !can_accept_)) {
        continue;
      }
      if (operations[i].kind == Operation::Kind::kAccept && !reserved) reserved.emplace();
      io_uring_sqe* request = ::io_uring_get_sqe(ring_.get());
      prepare(*request, operations[i], messages_[i]);
      request->user_data = i;
      ++prepared;
    }
    // The kernel stops after a request that it cannot set up. After a failure the ring is never
    // entered again, so what is left in it stays undone.
    while (prepared > 0 && status_.ok()) {
      const int submitted = ::io_uring_submit(ring_.get());
      if (submitted <= 0) status_ = refusal(submitted == 0 ? EAGAIN : -submitted);
      for (int i = 0; i < submitted; ++i, --prepared) collect(operations);
    }
  }

 private:
  static void prepare(io_uring_sqe& request, Operation& operation, msghdr& message) {
    if (operation.kind == Operation::Kind::kAccept) {
      ::io_uring_prep_accept(&request, operation.socket, &operation.peer.any,
                             &operation.peer.length, SOCK_NONBLOCK | SOCK_CLOEXEC);
      request.ioprio |= kAcceptWithoutWaiting;
      return;
    }
    const bool is_send = operation.kind == Operation::Kind::kSend;
    const int flags = is_send ? MSG_DONTWAIT | MSG_NOSIGNAL : MSG_DONTWAIT;
    if (operation.pieces.size() == 1) {
      const auto [bytes, size] = operation.pieces[0];
      if (is_send) return ::io_uring_prep_send(&request, operation.socket, bytes, size, flags);
      return ::io_uring_prep_recv(&request, operation.socket, bytes, size, flags);
    }
    message = {.msg_iov = operation.pieces.data(), .msg_iovlen = operation.pieces.size()};
    if (is_send) return ::io_uring_prep_sendmsg(&request, operation.socket, &message, flags);
    ::io_uring_prep_recvmsg(&request, operation.socket, &message, flags);
  }

  void collect(std::span<Operation> operations) {
    io_uring_cqe completion{};
    if (const int error = ring_.take(completion); error != 0) {
      // Nobody knows what became of the rest, so they must not be repeated.
      status_ = refusal(error);
      for (Operation& operation : operations) {
        if (operation.result == kNotRun) operation.result = -EIO;
      }
      return;
    }
    Operation& operation = operations[completion.user_data];
    // The kernel does not know kAcceptWithoutWaiting. No trial can tell beforehand, because Linux
    // 5.12 to 5.16 look at the flags only once they have found the descriptor.
    if (operation.kind == Operation::Kind::kAccept && completion.res == -EINVAL) {
      can_accept_ = false;
      return;
    }
    operation.result = completion.res;
  }

  Ring ring_{kMaxBatch};
  Status status_;
  bool can_accept_ = true;
  std::array<msghdr, kMaxBatch> messages_{};
};

}  // namespace

std::unique_ptr<BatchRing> make_batch_ring() { return std::make_unique<KernelRing>(); }

}  // namespace librds::tcp
