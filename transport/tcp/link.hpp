// Gives a connection one stream after another.
//
// Only a stream from the smaller address to the larger carries frames. The larger address knocks
// instead: it connects and closes, which asks the smaller to connect.
#pragma once

#include <memory>
#include <vector>

#include "rds/core/connection.hpp"
#include "transport/tcp/batcher.hpp"
#include "transport/tcp/caller.hpp"
#include "transport/tcp/stream.hpp"

namespace librds::tcp {

class TcpLink final : public Link, ReadyObserver {
 public:
  TcpLink(Batcher& batcher, Connection& connection);

  // The peer has connected to the node's listener.
  void handle_accepted(Descriptor socket);

  void connect() override;
  void disconnect() override;
  void transmit() override;
  bool pause_receiving(bool paused) override;
  std::uint64_t sequence_reached_peer() override;
  LinkTraits traits() const override {
    return {.opens_link = is_smaller_, .kernels_use_probes = true};
  }
  LinkInfo info() const override;

 private:
  void handle_ready(Ready ready) override;
  void handle_attempt_timer();
  void finish_connecting(int error);
  void end_attempt(std::string_view reason);
  Text describe_failure(int error) const;

  void handle_knock(Descriptor socket);
  void hold(Descriptor socket);
  void review_callers();
  void replace_stream();

  void open_stream(Descriptor socket, Bytes already_read);
  void handle_stream_end(std::string_view reason);

  Batcher& batcher_;
  Network& network_;
  Connection& connection_;
  Context& context_;
  const bool is_smaller_;

  Descriptor connecting_;
  std::unique_ptr<Stream> stream_;
  // Streams that wait for the present one to end, oldest first; or the latest knock.
  std::vector<std::unique_ptr<Caller>> callers_;
  Timer attempt_timer_;
  Timer replace_timer_;
};

}  // namespace librds::tcp
