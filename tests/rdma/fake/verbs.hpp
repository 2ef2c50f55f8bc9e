// The fake's verbs objects.
#pragma once

#include <deque>

#include "tests/rdma/fake/network.hpp"

namespace librds::rdma::fake {

inline constexpr std::string_view kDeviceName = "fake0";

class FakeCompletionQueue;
class FakeRegion;
class FakeSharedQueue;

class FakeDevice final : public Device {
 public:
  explicit FakeDevice(Host& host);
  ~FakeDevice() override;

  const DeviceName& name() const override { return name_; }
  const Limits& limits() const override { return limits_; }
  std::size_t lockable_bytes() const override;
  Result<std::unique_ptr<MemoryRegion>> register_memory(MutableBytes memory,
                                                        MemoryRegion::Access access,
                                                        std::uint32_t remote_address) override;
  Result<std::unique_ptr<CompletionQueue>> create_completion_queue(std::uint32_t size) override;
  Result<std::unique_ptr<SharedReceiveQueue>> create_shared_queue(std::uint32_t depth) override;
  Result<std::unique_ptr<QueuePair>> create_queue_pair(const QueuePair::Shape& shape) override;

  bool allows_local(MutableBytes bytes, LocalKey key, bool writes) const;
  std::optional<MutableBytes> find_remote(std::uint32_t key, std::uint64_t address,
                                          std::size_t size) const;

  Host& host;
  std::map<std::uint32_t, FakeRegion*> regions;
  std::size_t queues = 0;

 private:
  DeviceName name_ = kDeviceName;
  Limits limits_;
  std::uint32_t last_key_ = 0;  // Starts afresh, so keys repeat when a device comes back.
};

class FakeQueuePair final : public QueuePair {
 public:
  FakeQueuePair(FakeDevice& device, const Shape& shape);
  ~FakeQueuePair() override;

  std::uint32_t number() const override { return number_; }
  std::uint32_t max_inline() const override;
  std::uint32_t send_depth() const override { return shape_.send_depth; }
  Posted post_receives(std::span<const ReceiveRequest> requests) override;
  Posted post_sends(std::span<const WorkRequest> requests) override;
  void stop() override;
  bool is_stopped() const override { return state_ == State::kError; }

  // Never reused, unlike the number.
  std::uint64_t serial() const { return serial_; }
  void connect(Host* peer, std::uint64_t peer_serial, std::uint8_t retry_count,
               Duration ack_timeout);
  void lose_peer() { peer_host_ = nullptr; }
  // Stops, with an asynchronous event.
  void break_down();
  void break_shared_queue(bool is_for_receives);
  void handle_polled(std::uint64_t count) { freed_ = count; }

 private:
  enum class State : std::uint8_t { kIdle, kReady, kError };
  struct Work {
    WorkRequest request;
    std::vector<std::byte> inlined;
    Time due;
  };

  static FakeQueuePair* find(const Host& host, std::uint64_t serial);
  void run_at(Time time);
  void run();
  // Each returns false if the queue has to wait, or has failed.
  bool carry_out(Work& work);
  bool deliver(FakeQueuePair& peer, Bytes bytes);
  bool transfer(FakeQueuePair& peer, const WorkRequest& request);
  bool retry();
  bool fail(Completion::Outcome outcome, const char* words);
  bool is_due_to_break();
  void complete_first(Completion::Outcome outcome, const char* words);
  void flush();
  std::deque<ReceiveRequest>& receives();

  FakeDevice& device_;
  Host& host_;
  Network& network_;
  const Shape shape_;
  FakeCompletionQueue& completions_;
  FakeSharedQueue* shared_;
  const std::uint64_t serial_;
  std::uint32_t number_ = 1;
  State state_ = State::kIdle;
  Host* peer_host_ = nullptr;
  std::uint64_t peer_serial_ = 0;
  std::uint8_t retry_count_ = 0;
  std::uint8_t retries_ = 0;
  Duration ack_timeout_{};
  bool is_scheduled_ = false;
  std::deque<Work> sends_;
  std::deque<ReceiveRequest> own_receives_;
  std::uint64_t posted_ = 0;
  std::uint64_t freed_ = 0;
};

}  // namespace librds::rdma::fake
