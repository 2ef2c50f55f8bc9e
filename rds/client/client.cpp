#include "rds/client/client.hpp"

#include "rds/client/info.hpp"
#include "rds/host/host.hpp"

namespace librds {

Client::Client(std::unique_ptr<Lane> lane, void (*release_children)())
    : lane_(std::move(lane)), release_children_(release_children) {}

Client::~Client() = default;

attach::Host& Client::host() {
  if (!host_) host_ = std::make_unique<attach::Host>(*lane_, *this);
  return *host_;
}

Result<std::optional<gid_t>> Client::attach_group() {
  const std::string& name = lane_->settings().attach_group;
  if (name.empty() || attach_group_) return attach_group_;
  Result<std::optional<gid_t>> found = [&] {
    const Unlocked unlocked(lane_->mutex());
    return attach::find_group(name);
  }();
  if (found.ok()) attach_group_ = *found;
  return found;
}

void Client::inherit_attach_group(const Client& parents) {
  if (parents.lane_->settings().attach_group != lane_->settings().attach_group) return;
  parents_attach_group_ = parents.known_attach_group();
}

std::vector<std::byte> Client::describe(int option) { return describe_process(*this, option); }

void Client::handle_yield(const Address& address) {
  attach::HostLink* link = links_.find({lane_->settings().tcp_port, address});
  if (link != nullptr) link->handle_host_gone();
}

}  // namespace librds
