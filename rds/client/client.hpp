// A process's sockets, and its ties to the hosts of their addresses, itself included. Every call
// needs the lane's lock.
#pragma once

#include <memory>
#include <optional>

#include "rds/client/host_link.hpp"
#include "rds/client/socket_table.hpp"
#include "rds/client/survey.hpp"
#include "rds/host/residents.hpp"
#include "rds/io/namespaces.hpp"
#include "rds/lane/lane.hpp"

namespace librds {

namespace attach {
class Host;
}

class Client : public attach::HostingProcess {
 public:
  // `release_children` tells the process's forked children to look after their sockets themselves.
  Client(std::unique_ptr<Lane> lane, void (*release_children)());
  ~Client() override;

  Lane& lane() const { return *lane_; }
  SocketTable& table() { return table_; }
  const SocketTable& table() const { return table_; }
  attach::Host& host();
  // Null if `host` has never been called.
  attach::Host* existing_host() const { return host_.get(); }
  attach::HostLinks& links() { return links_; }
  attach::SilentHosts& silent_hosts() { return silent_hosts_; }
  void release_children() const { release_children_(); }

  // Before a socket of the address is bound or adopted: sees to it that the address is looked for
  // in that socket's network namespace.
  Status place_address(const Address& address, int socket);
  // Whether the settings let this process host an address that no daemon will.
  bool may_host() const;
  // Set by rds-run's preloaded library, before any call.
  static inline bool is_preloaded = false;

  // RDS_ATTACH_GROUP as a number. The first call releases the lock while it asks the name service.
  Result<std::optional<gid_t>> attach_group();
  std::optional<gid_t> known_attach_group() const final {
    return attach_group_ ? attach_group_ : parents_attach_group_;
  }
  // The background thread may need the group, and cannot look it up.
  void inherit_attach_group(const Client& parents);

 private:
  attach::Resident* find_resident(std::uint64_t inode) const final {
    return table_.find_by_inode(inode);
  }
  std::vector<std::byte> describe(int option) final;
  void handle_yield(const Address& address) final;

  std::unique_ptr<Lane> lane_;
  void (*release_children_)();
  NamespaceId lanes_namespace_ = namespace_of_thread();  // The background thread's
  attach::HostLinks links_;
  SocketTable table_;
  attach::SilentHosts silent_hosts_;
  std::optional<gid_t> attach_group_;
  std::optional<gid_t> parents_attach_group_;
  std::unique_ptr<attach::Host> host_;
};

}  // namespace librds
