// <rds/testing.h>.
#include <rds/testing.h>

#include "rds/api/c_boundary.hpp"
#include "rds/api/library.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

enum class Needs : std::uint8_t { kAnyTransport, kLoop };

Result<Address> parse_address(const char* text) {
  const std::optional<Address> address = text != nullptr ? Address::parse(text) : std::nullopt;
  if (address) return *address;
  return Status(EINVAL,
                concat("\"", text != nullptr ? text : "", "\" is not a numeric IP address"));
}

// Runs body(lane, first, second), and lets the fault take effect before it returns.
template <typename Body>
int inject(Needs needs, const char* first, const char* second, Body body) {
  return c_call([&]() -> Status {
    const Result<Address> a = parse_address(first);
    const Result<Address> b = parse_address(second);
    if (!a.ok() || !b.ok()) return a.ok() ? b.status() : a.status();
    const std::lock_guard lock(Library::mutex());
    const Result<Library*> library = Library::get();
    if (!library.ok()) return library.status();
    Lane& lane = (*library)->lane();
    if (needs == Needs::kLoop && lane.settings().transport != TransportMode::kLoop) {
      return {EOPNOTSUPP, "this fault needs RDS_TRANSPORT=loop"};
    }
    lane.update_time();
    Status done = body(lane, *a, *b);
    lane.flush();
    return done;
  });
}

bool drop_connections(Context& context, const Address& local, const Address& peer) {
  const Node* node = context.find_node(local);
  if (node == nullptr) return false;
  bool found = false;
  for (const auto& [key, connection] : node->connections()) {
    if (key.peer != peer) continue;
    connection->drop("rds_test_drop broke the connection");
    found = true;
  }
  return found;
}

void change_faults(Lane& lane, const Address& from, const Address& to, auto change) {
  LoopFaults faults = lane.loop().faults(from, to);
  change(faults);
  lane.loop().set_faults(from, to, faults);
}

int change_one_way(const char* from, const char* to, auto change) {
  return inject(Needs::kLoop, from, to, [&](Lane& lane, const Address& a, const Address& b) {
    change_faults(lane, a, b, change);
    return Status();
  });
}

int set_held(const char* address, const char* peer, bool held) {
  return inject(Needs::kLoop, address, peer, [&](Lane& lane, const Address& a, const Address& b) {
    const auto change = [&](LoopFaults& faults) { faults.is_held = held; };
    change_faults(lane, a, b, change);
    change_faults(lane, b, a, change);
    return Status();
  });
}

Status crash_socket(Context& context, const Endpoint& local) {
  const Node* node = context.find_node(local.address);
  Socket* socket = node != nullptr ? node->find_socket(local.port) : nullptr;
  if (socket == nullptr) return {ENOENT, concat("no socket is bound to ", local)};
  PortOptions options = socket->options();
  options.linger_ms = 0;
  if (Status configured = socket->configure(options); !configured.ok()) return configured;
  // The flush that follows removes it, which is what fails its holder's calls.
  socket->close();
  return {};
}

Status crash(Lane& lane, const Address& address, const Address& /*same*/) {
  if (lane.context().find_node(address) == nullptr && !lane.loop().is_crashed(address)) {
    return {ENOENT, concat("no socket has bound ", address)};
  }
  lane.loop().set_crashed(address, true);
  return {};
}

}  // namespace
}  // namespace librds

using namespace librds;

int rds_test_drop(const char* address, const char* peer) {
  return inject(
      Needs::kAnyTransport, address, peer,
      [](Lane& lane, const Address& a, const Address& b) -> Status {
        Context& context = lane.context();
        if (drop_connections(context, a, b) || drop_connections(context, b, a)) return {};
        return {ENOENT, concat("this process hosts no connection between ", a, " and ", b)};
      });
}

int rds_test_hold(const char* address, const char* peer) { return set_held(address, peer, true); }

int rds_test_release(const char* address, const char* peer) {
  return set_held(address, peer, false);
}

int rds_test_hold_one_way(const char* from, const char* to) {
  return change_one_way(from, to, [](LoopFaults& faults) { faults.is_held = true; });
}

int rds_test_delay(const char* from, const char* to, int milliseconds) {
  if (milliseconds < 0) return report_failure({EINVAL, "a delay cannot be negative; 0 ends it"});
  return change_one_way(from, to, [&](LoopFaults& faults) {
    faults.delay = std::chrono::milliseconds(milliseconds);
  });
}

int rds_test_limit_bandwidth(const char* from, const char* to, int64_t bytes_per_second) {
  if (bytes_per_second < 0) {
    return report_failure({EINVAL, "a bandwidth cannot be negative; 0 ends the limit"});
  }
  return change_one_way(from, to,
                        [&](LoopFaults& faults) { faults.bytes_per_second = bytes_per_second; });
}

int rds_test_crash_socket(const char* address, uint16_t port) {
  return inject(Needs::kLoop, address, address,
                [&](Lane& lane, const Address& node, const Address& /*same*/) {
                  return crash_socket(lane.context(), {node, port});
                });
}

int rds_test_crash(const char* address) { return inject(Needs::kLoop, address, address, crash); }

int rds_test_restart(const char* address) {
  return inject(Needs::kLoop, address, address,
                [](Lane& lane, const Address& node, const Address& same) {
                  if (Status crashed = crash(lane, node, same); !crashed.ok()) return crashed;
                  lane.loop().set_crashed(node, false);
                  return lane.context().open_node(node).status();
                });
}

int rds_test_reset() {
  return c_call([] {
    const std::lock_guard lock(Library::mutex());
    Library::reset();
    return Status();
  });
}
