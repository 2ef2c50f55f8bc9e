#include "transport/tcp/uring.hpp"

#include <liburing.h>
#include <poll.h>

#include <array>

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

class Ring : Pinned {
 public:
  explicit Ring(unsigned entries) : error_(-::io_uring_queue_init(entries, &ring_, 0)) {
    if (error_ != 0) return;
    mark_ = CloseOnFork(ring_.ring_fd);
    ::io_uring_ring_dontfork(&ring_);
  }
  ~Ring() {
    mark_ = {};
    if (error_ == 0) ::io_uring_queue_exit(&ring_);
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
  int error_;
  CloseOnFork mark_;
};

class KernelRing final : public BatchRing {
 public:
  KernelRing() {
    if (ring_.error() != 0) {
      status_ = refusal(ring_.error());
    } else if ((ring_.get()->features & IORING_FEAT_NATIVE_WORKERS) == 0) {
      status_ = {ENOSYS, "this kernel's io_uring is too old; librds needs that of Linux 5.12"};
    } else {
      // Shows that submitting is allowed too. A kernel that knows the flag gets as far as the
      // descriptor.
      Operation trial{Operation::Kind::kAccept, -1};
      run({&trial, 1});
      can_accept_ = trial.result == -EBADF;
    }
  }

  const Status& status() const override { return status_; }

  void run(std::span<Operation> operations) override {
    int prepared = 0;
    for (std::size_t i = 0; i < operations.size(); ++i) {
      operations[i].result = kNotRun;
      if (!status_.ok() || (operations[i].kind == Operation::Kind::kAccept && !can_accept_)) {
        continue;
      }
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
    operations[completion.user_data].result = completion.res;
  }

  Ring ring_{kMaxBatch};
  Status status_;
  bool can_accept_ = true;
  std::array<msghdr, kMaxBatch> messages_{};
};

class RingSleeper final : public Sleeper {
 public:
  bool works() const { return works_; }

  void sleep_until_readable(int fd) override {
    if (works_) {
      ::io_uring_prep_poll_add(::io_uring_get_sqe(ring_.get()), fd, POLLIN);
      io_uring_cqe completion{};
      works_ = ::io_uring_submit_and_wait(ring_.get(), 1) == 1 && ring_.take(completion) == 0 &&
               completion.res >= 0;
      if (works_) return;
    }
    pollfd target{fd, POLLIN, 0};
    ::poll(&target, 1, -1);
  }

 private:
  Ring ring_{1};
  bool works_ = ring_.error() == 0;
};

}  // namespace

std::unique_ptr<BatchRing> make_batch_ring() { return std::make_unique<KernelRing>(); }

std::unique_ptr<Sleeper> make_ring_sleeper() {
  auto sleeper = std::make_unique<RingSleeper>();
  return sleeper->works() ? std::move(sleeper) : nullptr;
}

}  // namespace librds::tcp
