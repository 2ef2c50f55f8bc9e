// Takes one end of a new stream through its TLS handshake, in the turns that Security gives it.
//
// A knock is a handshake too, with nothing after it. The end that knocks waits for the other to
// close, because only then does it learn whether its certificate was accepted.
#pragma once

#include <functional>
#include <optional>

#include "transport/tcp/network.hpp"
#include "transport/tcp/security.hpp"

namespace librds::tcp {

// Carries a session's ciphertext straight to and from a socket, with a system call for each piece.
class SocketWire : public tls::Wire {
 public:
  SocketWire(Network& network, int socket) : network_(network), socket_(socket) {}
  virtual ~SocketWire() = default;

  std::int64_t receive(MutableBytes room) override;
  std::int64_t send(Bytes bytes) override;

 protected:
  Network& network_;
  const int socket_;
};

// Closing a socket with unread bytes resets its stream, which may discard the alert that tells the
// peer why it was refused. So a refusal is followed by reading until the peer closes, or this long.
inline constexpr std::chrono::milliseconds kLongestRefusal{500};
// Returns whether the stream has ended.
bool discard_input(Network& network, int socket);

// Tells a caller that began in plain RDS that only TLS is spoken here, in TLS's own way.
void demand_tls(Network& network, int socket);
// Whether the first bytes from a peer are that demand.
bool is_demand_for_tls(Bytes start);
inline constexpr std::string_view kPeerDemandsTls =
    "the peer takes only TLS, and was called in plain RDS; see RDS_TLS_PSK_FILE, or the peer's "
    "RDS_TLS_EXEMPT";

class TlsHandshake final : Pinned, SocketWire, ReadyObserver, Security::TurnTaker {
 public:
  struct Plan {
    int socket = -1;  // It has to stay open for as long as the handshake lives.
    tls::Ends ends;
    bool is_knock = false;
    Security::Standing standing = Security::Standing::kKnown;
  };

  // The end that was called has already read the stream's first byte, tls::kHandshakeRecord.
  // `on_end` is called once, from an event or a timer, and may destroy the handshake.
  TlsHandshake(Context& context, Network& network, Security& security, const Plan& plan,
               std::function<void()> on_end);
  ~TlsHandshake() override { network_.unwatch(socket_); }

  bool has_ended() const { return has_ended_; }
  // Call it once the handshake has ended. It returns null if the handshake failed.
  std::unique_ptr<tls::Session> take_session() { return std::move(session_); }
  std::string_view failure() const { return failure_; }

 private:
  std::int64_t receive(MutableBytes room) override;
  std::int64_t send(Bytes bytes) override;
  void handle_ready(Ready ready) override;
  void handle_timer();
  void take_turn() override;
  std::int64_t step();
  void wait_for_socket();
  void handle_stream_end(int error);
  void refuse(std::string_view reason);
  void fail(std::string_view reason);
  void end();

  Context& context_;
  Security& security_;
  const Plan plan_;
  std::function<void()> on_end_;
  std::unique_ptr<tls::Session> session_;
  bool owes_first_byte_;
  bool is_authenticated_ = false;
  bool waits_for_room_ = false;
  bool is_refusing_ = false;
  bool has_ended_ = false;
  std::size_t bytes_received_ = 0;
  const Time started_;
  Time last_progress_;
  Timer timer_;
  BoundedText<255> failure_;
};

}  // namespace librds::tcp
