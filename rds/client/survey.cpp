#include "rds/client/survey.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "rds/client/client.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPatienceForInfo = 3s;
// This is not zero, because a traced process counts as stopped at each of its system calls.
constexpr Duration kPatienceForStoppedHost = 100ms;
constexpr std::uint64_t kLargestSnapshot = 1 << 30;

// Asks the hosts for one option. A host that does not answer is waited for once, and then passed
// over until it does.
class Survey {
 public:
  Survey(std::optional<gid_t> group, int option, std::uint64_t own_identity, SilentHosts& silent)
      : group_(group), option_(option), asked_{own_identity}, silent_(silent) {
    std::erase_if(silent_, [](const auto& entry) {
      pollfd state{entry.second->connection.get(), POLLIN, 0};
      const timespec no_wait{};
      return ::ppoll(&state, 1, &no_wait, nullptr) > 0;
    });
  }

  std::optional<HostRecords> ask(const std::string& name) {
    if (silent_.contains(name)) return std::nullopt;
    Result<HostConnection> connection = HostConnection::open(name);
    if (!connection.ok()) return std::nullopt;
    if (::geteuid() != 0 && !connection->check_host(group_).ok()) return std::nullopt;
    const pid_t pid = Credentials::of_peer(connection->descriptor()).pid;
    const auto known =
        std::ranges::find(silent_, pid, [](const auto& entry) { return entry.second->pid; });
    // Every process in another PID namespace has the number 0.
    if (pid != 0 && known != silent_.end()) {
      silent_.emplace(name, known->second);
      return std::nullopt;
    }

    const Result<Answer> answer = connection->ask(
        {.operation = Operation::kDescribe, .number = static_cast<std::uint32_t>(option_)}, {},
        clock_now() + (is_stopped(pid) ? kPatienceForStoppedHost : kPatienceForInfo));
    if (answer.status().code() == ETIMEDOUT) {
      // An open connection would keep a transient daemon in use, so this one is shut.
      ::shutdown(connection->descriptor(), SHUT_WR);
      silent_.emplace(name,
                      std::make_shared<OpenQuestion>(OpenQuestion{pid, connection->release()}));
    }
    // A process with several addresses answers for all of them under each name.
    if (!answer.ok() || !asked_.insert(answer->reply.host).second ||
        answer->reply.value > kLargestSnapshot) {
      return std::nullopt;
    }
    HostRecords found{pid, std::vector<std::byte>(answer->reply.value)};
    const ssize_t size =
        ::pread(answer->descriptors[0].get(), found.records.data(), found.records.size(), 0);
    if (size != static_cast<ssize_t>(found.records.size())) return std::nullopt;
    return found;
  }

 private:
  std::optional<gid_t> group_;
  int option_;
  std::set<std::uint64_t> asked_;
  SilentHosts& silent_;
};

}  // namespace

OtherHosts ask_other_hosts(Client& client, int option) {
  const Settings& settings = client.lane().settings();
  OtherHosts found;
  if (settings.transport == TransportMode::kLoop) return found;
  // A socket that is bound, and so may hold a lock of its own, has had the group looked up.
  static_cast<void>(client.attach_group());
  // This works on a copy, because another thread may ask meanwhile.
  SilentHosts silent = client.silent_hosts();
  Survey survey(client.known_attach_group(), option, client.host().identity(), silent);
  {
    const Unlocked unlocked(client.lane().mutex());
    for (const std::string& name : list_node_names(settings.tcp_port)) {
      if (std::optional<HostRecords> records = survey.ask(name))
        found.answers.push_back(std::move(*records));
    }
  }
  for (const auto& [name, question] : silent) {
    if (const auto address = address_in_name(name))
      found.silent.push_back({question->pid, *address});
  }
  client.silent_hosts() = std::move(silent);
  return found;
}

}  // namespace librds::attach
