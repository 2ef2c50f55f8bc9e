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

Status Client::place_address(const Address& address, int socket) {
  const NamespaceId wanted = namespace_of(socket);
  // Both namespaces are unknown on an old kernel, and the lane's also if descriptors had run out.
  if (wanted == NamespaceId{} || lanes_namespace_ == NamespaceId{}) return {};
  const std::optional<NamespaceId> pinned = pinned_namespace(address);
  const bool is_in_use = lane_->context().find_node(address) != nullptr ||
                         links_.find({lane_->settings().tcp_port, address}) != nullptr;
  if (is_in_use && pinned.value_or(lanes_namespace_) != wanted) {
    return {EADDRINUSE, concat("this process already uses ", address,
                               " in another network namespace, and cannot in two")};
  }
  if (pinned == wanted) return {};
  const NamespaceId callers = namespace_of_thread();
  if (wanted != lanes_namespace_ || (callers != wanted && callers != NamespaceId{})) {
    return pin_address(address, socket);
  }
  unpin_address(address);
  return {};
}

bool Client::may_host() const {
  // rds-run sets LIBRDS_DEFAULT_HOST=never for the sake of its daemon, which serves one user and
  // one namespace.
  // A program may have left both.
  const Settings& settings = lane_->settings();
  return settings.host != HostMode::kNever || (settings.host_is_default && is_preloaded);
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
