// The fake's connection manager. It never repeats a lost message, which the real one does only
// after librds has given up.
#pragma once

#include "tests/rdma/fake/network.hpp"

namespace librds::rdma::fake {

class FakeId final : public CmId {
 public:
  explicit FakeId(Host& host);
  ~FakeId() override;

  Status listen(const Endpoint& local) override;
  Status resolve_address(const Address& local, const Endpoint& peer, Duration limit) override;
  Status set_service_type(std::uint8_t tos) override;
  void set_ack_timeout(Duration timeout) override { ack_timeout_ = timeout; }
  Status resolve_route(Duration limit) override;
  Status copy_route(const CmId& resolved, std::uint8_t service_level) override;
  Route route() const override { return route_; }
  Status prepare(QueuePair& queue_pair) override;
  Status connect(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) override;
  Status establish(QueuePair& queue_pair, std::uint8_t retry_count) override;
  Status accept(QueuePair& queue_pair, Bytes private_data, std::uint8_t retry_count) override;
  void reject(Bytes private_data) override;
  void notify_established() override;
  Status disconnect() override;

  bool is_listening() const { return state_ == State::kListening && port_ == host_.port_; }
  void raise(Event::Kind kind, int status = 0, Bytes private_data = {});
  void handle_device_removal();
  void stop_hearing_requests() {
    if (state_ == State::kListening) state_ = State::kOver;
  }

 private:
  enum class State : std::uint8_t {
    kIdle,
    kListening,
    kRequestSent,
    kRequestReceived,
    kReplySent,
    kReplyReceived,
    kEstablished,
    kDisconnectSent,
    kDisconnectReceived,
    kOver,
  };
  struct Message {
    enum class Kind : std::uint8_t {
      kRequest,
      kReply,
      kReady,
      kReject,
      kDisconnect,
      kDisconnectReply,
    };

    Kind kind;
    std::vector<std::byte> data;
    int reason = 0;
    std::uint64_t queue_pair = 0;
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    std::uint8_t service_level = 0;
  };

  static void send(Host& from, const Address& to, Message message);
  static void deliver(Host& from, Host& to, const Message& message);
  static void deliver_request(Host& from, Host& to, const Message& message);
  void send(Message::Kind kind, Bytes data = {}, int reason = 0);
  void receive(const Message& message);
  void after(Duration delay, std::function<void(FakeId&)> action);
  void resolve(Event::Kind success, Event::Kind failure, bool is_possible, Duration limit);
  Status begin(Call call, State needed, const std::string& detail = {});
  void make_ready(QueuePair& queue_pair, std::uint8_t retry_count);
  void finish(Event::Kind kind, int status, Bytes private_data = {});

  Host& host_;
  const std::uint64_t serial_;
  State state_ = State::kIdle;
  std::uint8_t port_ = 0;  // On which it listens
  Route route_;
  Duration ack_timeout_{};
  std::uint64_t peer_serial_ = 0;
  std::uint64_t own_queue_pair_ = 0;
  std::uint64_t peer_queue_pair_ = 0;
  Time last_event_;
};

}  // namespace librds::rdma::fake
