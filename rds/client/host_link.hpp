// This process's tie to whichever process hosts one address. It keeps the process's mailboxes
// joined to a host: when that goes, it finds the next one, or becomes it.
//
// Only `ask` ever waits. All else runs on whichever thread drives the lane, so that sockets are
// taken over while the program sleeps, and two processes that host for each other cannot deadlock.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "rds/attach/deeds.hpp"
#include "rds/attach/names.hpp"
#include "rds/lane/lane.hpp"

namespace librds {
class Client;
}

namespace librds::attach {

class Channel;
class HostLink;
class MailboxPort;
struct ToRejoin;
struct ToWake;

class HostLinks : Pinned {
 public:
  HostLink* find(const NodeKey& node) const {
    const auto found = links_.find(node);
    return found == links_.end() ? nullptr : found->second;
  }
  const std::map<NodeKey, HostLink*>& all() const { return links_; }

 private:
  friend class HostLink;
  std::map<NodeKey, HostLink*> links_;
};

class HostLink : Pinned, public std::enable_shared_from_this<HostLink> {
 public:
  enum class Patience : std::uint8_t {
    kBrief,  // The caller can do without the answer, and a host that is stopped is not waited for.
    kLong,
    kEndless,
  };

  // The process's link to the address. It lasts while any socket or call has it.
  static std::shared_ptr<HostLink> to(Client& client, const NodeKey& node);
  HostLink(Client& client, const NodeKey& node);
  ~HostLink();

  // ECONNREFUSED if the address has no host.
  Status connect();
  // The user who made an inherited socket may host it, whoever this process has become since.
  void trust_maker_of(int descriptor);
  // Releases the lane's lock while it waits. ECONNRESET if there is no host, and ETIMEDOUT if the
  // host does not answer.
  Result<Answer> ask(Request request, Patience patience, std::span<const int> passed = {});

  // These add a port that the present host has just given out, one that this process hosts, and one
  // that has yet to be brought to a host. They allocate nothing.
  void add_joined(MailboxPort& port);
  void add_hosted(MailboxPort& port, Channel& channel);
  void add_to_rejoin(MailboxPort& port);
  // Ports call these. Each calls `reserve` as it is made.
  void reserve(MailboxPort& port);
  void remove(MailboxPort& port);
  void wake(MailboxPort& port);

  bool is_hosted_here() const;
  NodeKey node() const { return {tcp_port_, address_}; }
  void handle_host_gone();
  // Counts the calls of `handle_host_gone`.
  std::uint64_t hosts_lost() const { return hosts_lost_; }
  std::uint64_t token() const { return token_; }
  // Null until the address's deeds have come (see attach/deeds.hpp).
  const std::shared_ptr<Deeds>& deeds() const { return deeds_; }
  void inherit(std::shared_ptr<Deeds> deeds);

 private:
  struct Question : ListHook<> {
    std::uint64_t id = 0;
    Operation operation{};
    std::optional<Result<Answer>> answer;
  };

  // host_link.cpp
  void replace_deeds(std::shared_ptr<Deeds> deeds);
  void handle_events();
  bool read_packet();
  void handle_reply(Answer& answer, const Status& status);
  bool send(Request request, std::span<const int> passed = {});
  void send_backlog();
  Status wait_for(const Question& question, Patience patience);

  // host_search.cpp
  void search();
  void search_soon();
  void drop_stale_deeds();
  void offer_deeds();
  Status find_host();
  bool prompt_daemons();
  Status check_may_host() const;
  void rejoin_here();
  void handle_rejoined(MailboxPort& port, const Status& status);

  Client& client_;
  Lane& lane_;
  Address address_;
  std::uint16_t tcp_port_;
  std::uint64_t token_;
  std::optional<uid_t> maker_;
  std::shared_ptr<Deeds> deeds_;

  std::optional<HostConnection> connection_;
  Watch watch_;
  Credentials host_;  // While there is no host, these are the last one's.
  bool host_is_silent_ = false;
  std::uint64_t hosts_lost_ = 0;
  std::uint64_t last_question_ = 0;
  List<Question> questions_;
  ChangeSignal answers_;
  Timer alarm_;

  std::unordered_map<std::uint64_t, MailboxPort*> ports_;  // By inode.
  List<MailboxPort, ToRejoin> to_rejoin_;
  List<MailboxPort, ToWake> to_wake_;
  unsigned rejoins_in_flight_ = 0;
  Timer search_timer_;
  Time search_began_;
  Time daemons_prompted_;
  bool daemon_exists_ = false;
  bool had_stale_deeds_ = false;
};

}  // namespace librds::attach
