// The hosting side of attachment: the names that this process listens on, its clients' connections,
// and the channels of the sockets that have mailboxes.
//
// host.cpp has the addresses and the connections, and host_sockets.cpp how a socket gets a channel.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "rds/attach/control_socket.hpp"
#include "rds/attach/names.hpp"
#include "rds/host/channels.hpp"
#include "rds/host/session.hpp"
#include "rds/lane/lane.hpp"

namespace librds::attach {

class Host final : PollSource {
 public:
  Host(Lane& lane, HostingProcess& process);
  ~Host() override;

  HostingProcess& process() const { return process_; }
  Lane& lane() const { return lane_; }
  std::uint64_t identity() const { return channels_.identity(); }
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

  // Before the process exits: Tenure::wind_down, wherever another process may go on.
  bool wind_down();

  Channel* find_channel(std::uint64_t inode) const { return channels_.find(inode); }
  // EAGAIN while the address is changing its host. Frees the port if its last holder has gone.
  Status prepare_to_bind(const Endpoint& local);
  // Moves the messages of a resident's socket into a new mailbox.
  Result<Channel*> share(Socket& socket, std::shared_ptr<Mailbox> mailbox, Resident& holder);
  // Goes on with a socket from an earlier host. One that the host no longer expects, and keeps no
  // stand-in for (see tenure.hpp), needs `is_trusted`.
  Result<Channel*> restore(const Request& request, Channel::Parts parts, bool is_trusted);
  // Serves a kOpenRing. `user` is who asks, unless that is this process.
  Status open_ring(Channel& sender, std::optional<uid_t> user, const Request& request, Reply& reply,
                   UniqueFd& file);
  void count_rings() { channels_.count_rings(); }
  const std::shared_ptr<Account>& own_account() const { return own_account_; }

  // The calls from here on are for sessions.
  // EPERM unless this process meets a client's terms.
  Status check_terms(const Terms& demanded) const;
  Status refuse_untrusted() const;
  Result<Channel*> bind(const Request& request, UniqueFd hidden_end,
                        std::shared_ptr<Account> account);
  Result<Channel*> adopt(const Address& address, int their_end);
  // Ends the node as a crash would, and gives up the socket that has the address's name.
  Status yield(const Address& address, const Request& request, UniqueFd& listener);
  void hang_up_on(const Address& address);
  void serve_soon(Session& session);
  void add_lease(Session& session) { leases_.push_back(session); }

 private:
  struct Door;

  bool poll() override;
  bool prepare_to_sleep() override;
  Status open_door(const std::string& name, std::optional<Address> address, UniqueFd listener);
  void accept_clients(Door& door);
  // Starts a session. If that fails, the connection stays with the caller.
  Status admit(UniqueFd& connection, const Door& door);
  std::shared_ptr<Account> account_of(const Credentials& client);
  Status check_may_yield(const Tenure& tenure, const Request& request) const;

  Status check_room(const Account& account) const;

  HostingProcess& process_;
  Lane& lane_;
  Context& context_;
  bool is_daemon_ = false;
  bool hosts_on_demand_ = false;
  bool is_transient_ = false;
  std::map<std::string, std::unique_ptr<Door>> doors_;
  std::map<Address, std::unique_ptr<Tenure>> tenures_;
  std::shared_ptr<Account> own_account_ = std::make_shared<Account>();
  std::map<std::pair<uid_t, pid_t>, std::weak_ptr<Account>> accounts_;
  Channels channels_;
  List<Session> ready_sessions_;
  List<Session, Lease> leases_;
  List<Session, Stranger> strangers_;  // Oldest first.
  std::unordered_map<const Session*, std::unique_ptr<Session>> sessions_;
};

// Whether a socket of this process that has no mailbox should get one for the sake of a ring.
bool gains_from_mailbox(const Socket& socket);

}  // namespace librds::attach
