// Gives a connection one stream after another.
//
// Only a stream from the smaller address to the larger carries frames. The larger address knocks
// instead: it connects and closes, which asks the smaller to connect. A further path never knocks,
// because a knock cannot name it; the core asks on the first path.
//
// While a stream is black-holed, the link dials the peer beside it. An answer shows that the
// network is back, and the stream is then replaced rather than left to wait out TCP's back-off. On
// a link that is only slow the stream's own acknowledgements come first, and it stays.
//
// A peer in RDS_TLS_EXEMPT is called in plain RDS unless it has shown that it takes only TLS. That
// is what lets the two ends of a link give up their exemptions one after the other.
#pragma once

#include <memory>

#include "rds/core/connection.hpp"
#include "transport/tcp/dialer.hpp"
#include "transport/tcp/handshake.hpp"
#include "transport/tcp/stream.hpp"

namespace librds::tcp {

class TcpLink final : public Link, Stream::Owner, Dialer::Owner, SocketBudget::Member {
 public:
  // Without TLS, `security` is null.
  TcpLink(Batcher& batcher, SocketBudget& budget, Security* security, Connection& connection);
  ~TcpLink() override;

  // The listener calls these.
  void handle_knock(bool is_secure);
  void handle_stream(std::unique_ptr<Handshake> handshake);
  std::size_t successors() const { return successors_.size(); }

  void connect() override;
  void disconnect() override;
  void transmit() override;
  bool expect_input() override;
  bool pause_receiving(bool paused) override;
  std::uint64_t sequence_reached_peer() override;
  LinkTraits traits() const override;
  LinkInfo info() const override;

 private:
  void ask_for_socket();
  void handle_socket_granted() override;
  void dial();
  void handle_dialled(Established stream) override;
  void handle_dial_failure(int error) override;
  void handle_tls_failure(std::string_view reason) override;
  void handle_unanswered_knock();
  void stop_dialling();
  void end_attempt(std::string_view reason, Connection::Failure failure = {});
  Text describe_failure(int error) const;
  void handle_timer();

  void hurry_answer();
  bool refuse_if_unwelcome(Handshake& handshake);
  void review_successors();
  void refuse_taken_address(Handshake& handshake);
  void open_next_stream();
  bool open_stream(Established& stream, Backlog&& already_read);
  void handle_stream_end(std::string_view reason) override;
  void handle_black_hole(bool is_black_holed) override;
  bool replace_if_black_holed();
  bool close_if_idle() override;

  Batcher& batcher_;
  SocketBudget& budget_;
  Security* security_;
  Network& network_;
  Connection& connection_;
  Context& context_;
  const bool is_smaller_;
  bool is_closing_idle_ = false;
  bool owes_answer_ = false;  // The peer has knocked, and has not been dialled since.
  bool peer_demands_tls_ = false;

  Dialer dialer_;
  std::unique_ptr<Stream> stream_;
  // Established streams that wait for the present one to end. A kernel sends at once and forgets
  // what TCP acknowledges, so closing one unread would lose messages.
  List<Handshake> successors_;  // The peer's, oldest first. Owns its members.
  Established dialled_;         // Our own stream
  // Our knock to a peer in RDS_TLS_EXEMPT, which may answer it with a demand for TLS.
  OwnedSocket plain_knock_;
  Timer timer_;
};

}  // namespace librds::tcp
