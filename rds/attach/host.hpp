// The hosting side of attachment: the names that this process listens on, its clients' connections,
// and the channels of the sockets that have mailboxes.
//
// host.cpp has the addresses and the connections, and host_sockets.cpp how a socket gets a channel.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "rds/attach/channel.hpp"
#include "rds/attach/control_socket.hpp"
#include "rds/attach/names.hpp"
#include "rds/attach/session.hpp"

namespace librds {
class Library;
}

namespace librds::attach {

// A request for information that another host has left unanswered. The connection becomes readable
// when that process runs again, or ends.
struct OpenQuestion {
  pid_t pid = 0;
  UniqueFd connection;
};
using SilentHosts = std::map<std::string, std::shared_ptr<const OpenQuestion>>;  // By node name.

class Host final : PollSource {
 public:
  explicit Host(Library& library);
  ~Host() override;

  Library& library() const { return library_; }
  Engine& engine() const { return engine_; }
  std::uint64_t identity() const { return identity_; }
  bool is_in_use() const { return !sessions_.empty() || !channels_.empty(); }

  // Null unless this process hosts the address.
  Tenure* tenure_of(const Address& address) const;
  bool hosts(const Address& address) const { return tenure_of(address) != nullptr; }
  // Takes the address's name, which settles any race, and then starts its node. EEXIST if another
  // process has the name. `listener` is the socket with the name, if the last host has yielded it.
  Status host(const Address& address, std::optional<TransportKind> wanted = {},
              UniqueFd listener = {});
  // From now on this process yields no address, and gets its addresses back after a restart.
  void act_as_daemon() { is_daemon_ = true; }
  Status offer(Daemon kind);
  bool hosts_on_demand() const { return hosts_on_demand_; }
  void tell_leases(const LogLine& line) const;
  SilentHosts& silent_hosts() { return silent_hosts_; }

  // Before the process exits: Tenure::wind_down, wherever another process may go on.
  bool wind_down();

  Channel* find_channel(std::uint64_t inode) const;
  // EAGAIN while the address is changing its host. Frees the port if its last holder has gone.
  Status prepare_to_bind(const Endpoint& local);
  // Gives a socket of this process a mailbox, so that it can outlive the process.
  Result<Channel*> share(OpenSocket& holder);
  // Goes on with a socket from an earlier host. One that comes late needs `is_trusted`.
  Result<Channel*> restore(const Request& request, Channel::Parts parts, bool is_trusted);
  const std::shared_ptr<Account>& own_account() const { return own_account_; }

  // For sessions.
  // Only the host's RDS_ALLOW is applied, so a client that has set another gets EPERM.
  Status check_allow(std::uint64_t clients_digest) const;
  Status refuse_untrusted() const;
  Result<Channel*> bind(const Request& request, UniqueFd hidden_end,
                        std::shared_ptr<Account> account);
  Result<Channel*> adopt(const Address& address, int their_end);
  // Ends the node as a crash would, and gives up the socket that has the address's name.
  Status yield(const Address& address, const Request& request, UniqueFd& listener);
  void hang_up_on(const Address& address);
  void serve_soon(Session& session);
  void add_lease(Session& session) { leases_.push_back(session); }

  // For channels.
  void poll_channel(Channel& channel);
  void remove_channel(std::uint64_t inode) { const auto removed = channels_.extract(inode); }

 private:
  struct Door;

  bool poll() override;
  bool prepare_to_sleep() override;
  Status open_door(const std::string& name, std::optional<Address> address, UniqueFd listener);
  void accept_clients(Door& door);
  // It leaves the connection with the caller if it fails.
  Status admit(UniqueFd& connection, const Door& door);
  std::shared_ptr<Account> account_of(const Credentials& client);
  Status check_may_yield(const Tenure& tenure, const Request& request) const;

  Status check_room(const Account& account) const;
  // `prepare` is Channel::fill or Channel::restore.
  Result<Channel*> add_channel(Socket& socket, Channel::Parts parts, auto prepare);

  Library& library_;
  Engine& engine_;
  Context& context_;
  std::uint64_t identity_;
  bool is_daemon_ = false;
  bool hosts_on_demand_ = false;
  bool is_transient_ = false;
  SilentHosts silent_hosts_;
  std::map<std::string, std::unique_ptr<Door>> doors_;
  std::map<Address, std::unique_ptr<Tenure>> tenures_;
  std::shared_ptr<Account> own_account_ = std::make_shared<Account>();
  std::map<std::pair<uid_t, pid_t>, std::weak_ptr<Account>> accounts_;
  List<Channel, Channel> awake_channels_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Channel>> channels_;  // By inode.
  List<Session> ready_sessions_;
  List<Session, Lease> leases_;
  List<Session, Stranger> strangers_;  // Oldest first.
  std::unordered_map<const Session*, std::unique_ptr<Session>> sessions_;
};

}  // namespace librds::attach
