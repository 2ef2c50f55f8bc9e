// The host's end of one control connection.
#pragma once

#include <memory>

#include "rds/attach/control_socket.hpp"
#include "rds/engine/reactor.hpp"

namespace librds::attach {

class Channel;
class Host;
struct Lease;

// What one client process holds.
struct Account {
  std::uint32_t connections = 0;
  std::uint32_t sockets = 0;
  std::uint64_t bytes = 0;
};

// It can be on three lists: the host's of sessions to serve, its channel's, and the host's of
// leases.
class Session : Pinned, public ListHook<>, public ListHook<Channel>, public ListHook<Lease> {
 public:
  // `may_attach` is false for root, who may only look unless it is the host's own user.
  Session(Host& host, UniqueFd&& connection, std::shared_ptr<Account> account, bool may_attach);
  ~Session() { --account_->connections; }

  Status start();
  // Answers some of the requests that have come. False if the session is over.
  bool serve();
  // Before a session that is over is destroyed.
  void end();
  UniqueFd take_connection() { return std::move(connection_); }
  // Makes the client see the end of the connection, and the next `serve` return false.
  void hang_up();
  void tell(const LogLine& line) const;

 private:
  // `file` receives what is to be passed with the reply.
  Status carry_out(const Request& request, UniqueFd passed, Reply& reply, UniqueFd& file);
  Status describe(int option, Reply& reply, UniqueFd& file) const;
  bool answer(const Request& request, UniqueFd passed);

  Host& host_;
  std::uint64_t number_;
  UniqueFd connection_;
  Watch watch_;
  std::shared_ptr<Account> account_;
  bool may_attach_;
  Channel* channel_ = nullptr;
};

Status not_trusted();
// False if the reply could not be sent.
bool send_reply(int connection, Reply& reply, const Status& status,
                std::span<const int> descriptors = {});

}  // namespace librds::attach
