// The host's end of one control connection.
#pragma once

#include <memory>
#include <unordered_set>

#include "rds/attach/control_socket.hpp"
#include "rds/core/timer.hpp"
#include "rds/io/reactor.hpp"

namespace librds::attach {

class Channel;
class Host;
struct Lease;
struct Stranger;

// What one process holds at its host.
struct Account {
  std::uint64_t most_bytes = UINT64_MAX;
  std::uint32_t most_sockets = UINT32_MAX;
  uid_t user = 0;
  std::uint32_t connections = 0;
  std::uint32_t sockets = 0;
  std::uint64_t bytes = 0;
};

// It can be on three of the host's lists: of sessions to serve, of leases, and of strangers that
// have yet to show a socket.
class Session : Pinned, public ListHook<>, public ListHook<Lease>, public ListHook<Stranger> {
 public:
  enum class Trust : std::uint8_t {
    kNone,  // It may only use sockets that it holds already.
    kRoot,  // It may also look, and replace the host.
    kFull,
  };

  // `address` is the one whose name the client has connected to. A daemon's own name has none.
  Session(Host& host, UniqueFd&& connection, std::shared_ptr<Account> account, Trust trust,
          std::optional<Address> address);
  ~Session();

  Status start();
  // Answers some of the requests that have come. False if the session is over.
  bool serve();
  UniqueFd take_connection() { return std::move(connection_); }
  // Makes the client see the end of the connection, and the next `serve` return false.
  void hang_up();
  void tell(const LogLine& line) const;

  const std::optional<Address>& address() const { return address_; }
  // A Channel calls these.
  std::uint64_t token() const { return token_; }
  void tell_ended(std::uint64_t inode);
  void forget(std::uint64_t inode);

 private:
  bool answer(const Request& request, PassedDescriptors passed);
  // `file` receives what is to be passed with the reply.
  Status carry_out(const Request& request, PassedDescriptors passed, Reply& reply, UniqueFd& file);
  Result<Channel*> attach(const Request& request, PassedDescriptors passed);
  bool join(Channel& channel, const Request& request, Reply& reply);
  Status describe(int option, Reply& reply, UniqueFd& file) const;

  Host& host_;
  UniqueFd connection_;
  Watch watch_;
  std::shared_ptr<Account> account_;
  Trust trust_;
  std::optional<Address> address_;
  std::uint64_t token_ = 1;
  bool has_deeds_ = false;
  bool has_hung_up_ = false;
  std::unordered_set<std::uint64_t> inodes_;  // The sockets that are attached through it
};

// False if the reply could not be sent.
bool send_reply(int connection, Reply& reply, const Status& status,
                std::span<const int> descriptors = {});

}  // namespace librds::attach
