// Connects to one peer, and finds it soon after a partition has ended.
//
// TCP repeats a request ever less often, so a single request would notice the end of a partition
// late. The dialer keeps its first request, which a slow link needs, and beside it makes a fresh
// one twice a second.
//
// With TLS the dialling includes the handshake, so the owner hears only of an authenticated peer.
#pragma once

#include "rds/core/connection.hpp"
#include "transport/tcp/established.hpp"
#include "transport/tcp/socket_budget.hpp"
#include "transport/tcp/tls_handshake.hpp"

namespace librds::tcp {

class Dialer : Pinned, ReadyObserver {
 public:
  class Owner {
   public:
    // Each of these ends the dialling. Any of the dialer's functions but `stop` may call them.
    virtual void handle_dialled(Established stream) = 0;
    virtual void handle_dial_failure(int error) = 0;
    virtual void handle_tls_failure(std::string_view reason) = 0;

   protected:
    ~Owner() = default;
  };

  Dialer(SocketBudget& budget, Network& network, Connection& connection, Owner& owner);
  ~Dialer() { stop(); }

  // Gives up after RDS_HANDSHAKE_TIMEOUT_MS, with ETIMEDOUT. Without `security` the stream is
  // plain.
  void start(Security* security);
  bool is_dialling() const { return deadline_ != kNever; }
  // Makes a fresh request now, unless the first has only just gone out.
  void redial_if_slow();
  // Returns a plain stream that has been established and not reported, if there is one. It has to
  // be read, because a kernel sends as soon as it has accepted.
  OwnedSocket stop();

 private:
  void handle_ready(Ready ready) override;
  void handle_timer();
  void redial();
  Status request(OwnedSocket& socket);
  // Returns false while no request has been answered.
  bool report_answer();
  void fail(int error);
  void reset_requests();
  void secure(OwnedSocket socket);
  void handle_tls_end();

  SocketBudget& budget_;
  Network& network_;
  Connection& connection_;
  Owner& owner_;
  OwnedSocket first_;
  OwnedSocket fresh_;
  Security* security_ = nullptr;
  std::unique_ptr<TlsHandshake> tls_;  // The handshake that runs on `first_`
  Time deadline_ = kNever;
  Timer timer_;
};

}  // namespace librds::tcp
