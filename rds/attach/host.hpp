// The hosting side of attachment: the names that this process listens on, its clients' connections,
// and their sockets' channels.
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

  bool hosts(const Address& address) const;
  // Takes the address's name, which settles any race, and then starts its node. EEXIST if another
  // process has the name.
  Status host(const Address& address, std::optional<TransportKind> wanted = {});
  Status offer(Daemon kind);
  bool hosts_on_demand() const { return hosts_on_demand_; }
  void tell_leases(const LogLine& line) const;
  SilentHosts& silent_hosts() { return silent_hosts_; }

  // For sessions.
  // Only the host's RDS_ALLOW is applied, so a client that has set another gets EPERM.
  Status check_allow(std::uint64_t clients_digest) const;
  Result<Channel*> bind(const Request& request, UniqueFd hidden_end,
                        std::shared_ptr<Account> account);
  Result<Channel*> adopt(const UniqueFd& their_end, std::shared_ptr<Account> account);
  std::uint64_t next_session_number() { return ++last_session_number_; }
  void serve_soon(Session& session);
  void add_lease(Session& session) { leases_.push_back(session); }

  // For channels.
  void poll_channel(Channel& channel);
  void remove_channel(std::uint64_t inode);

 private:
  struct Door;

  bool poll() override;
  bool prepare_to_sleep() override;
  Status open_door(const std::string& name);
  void accept_clients(Door& door);
  // It leaves the connection with the caller if it fails.
  Status admit(UniqueFd& connection);
  std::shared_ptr<Account> account_of(const Credentials& client);
  Result<Channel::Parts> make_parts(UniqueFd hidden_end, std::shared_ptr<Account> account);
  Result<Channel*> add_channel(Socket& socket, Channel::Parts parts);

  Library& library_;
  Engine& engine_;
  Context& context_;
  std::uint64_t identity_;
  std::uint64_t last_session_number_ = 0;
  bool hosts_on_demand_ = false;
  bool is_transient_ = false;
  SilentHosts silent_hosts_;
  std::map<std::string, std::unique_ptr<Door>> doors_;
  std::map<std::pair<uid_t, pid_t>, std::weak_ptr<Account>> accounts_;
  List<Channel, Channel> awake_channels_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Channel>> channels_;  // By inode.
  List<Session> ready_sessions_;
  List<Session, Lease> leases_;
  std::unordered_map<const Session*, std::unique_ptr<Session>> sessions_;
};

}  // namespace librds::attach
