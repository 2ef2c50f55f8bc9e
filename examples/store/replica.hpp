// One server of the store, which docs/guide.md explains.
#pragma once

#include <map>
#include <rds/rds.hpp>
#include <set>

#include "record.hpp"

namespace store {

class Replica {
 public:
  Replica(const rds::Address& local, const std::vector<rds::Address>& others) : socket_(local) {
    socket_.set_peer_send_buffer(64 << 10);
    for (const rds::Address& other : others) {
      owed_[other] = {};
      socket_.send(other, encode({"sync", 0, "all"}));
    }
  }

  void run() {
    for (;;) {
      rds::ReceiveOptions options;
      if (!send_owed_copies()) options.timeout = std::chrono::milliseconds(50);
      std::error_code error;
      const rds::Message message = socket_.receive(options, error);
      if (error == std::errc::operation_canceled) return;
      if (error == std::errc::timed_out) continue;
      if (error) throw std::system_error(error, rds::last_error());
      handle(message.from, decode(message.text()));
    }
  }

  // Ends run(), from any thread.
  void stop() { socket_.wake_receivers(); }

 private:
  struct Entry {
    std::uint64_t version = 0;
    std::string value;
  };

  void handle(const rds::Address& from, const Record& request) {
    if (request.verb == "get") {
      const auto found = entries_.find(request.key);
      const std::string value = found != entries_.end() ? found->second.value : "";
      reply(from, {"ok", request.number, request.key, value});
    } else if (request.verb == "put") {
      keep_if_newer(from, request);
      reply(from, {"ok", request.number, request.key});
    } else if (request.verb == "copy" && owed_.contains(from)) {
      keep_if_newer(from, request);
    } else if (request.verb == "sync" && owed_.contains(from)) {
      for (const auto& [key, entry] : entries_) owed_[from].insert(key);
    }
  }

  void reply(const rds::Address& client, const Record& answer) {
    std::error_code dropped;  // The client will ask again.
    socket_.send(client, encode(answer), {.wait = false}, dropped);
  }

  void keep_if_newer(const rds::Address& from, const Record& write) {
    Entry& entry = entries_[write.key];
    if (std::tie(write.number, write.value) <= std::tie(entry.version, entry.value)) return;
    entry = {write.number, write.value};
    for (auto& [other, keys] : owed_) {
      if (other != from) keys.insert(write.key);
    }
  }

  // False if some replica has no room for all that it is owed.
  bool send_owed_copies() {
    bool is_done = true;
    for (auto& [other, keys] : owed_) {
      while (!keys.empty() && send_copy(other, *keys.begin())) keys.erase(keys.begin());
      is_done &= keys.empty();
    }
    return is_done;
  }

  bool send_copy(const rds::Address& other, const std::string& key) {
    const Entry& entry = entries_.at(key);
    std::error_code error;
    socket_.send(other, encode({"copy", entry.version, key, entry.value}), {.wait = false}, error);
    return error != std::errc::no_buffer_space &&
           error != std::errc::resource_unavailable_try_again;
  }

  rds::Socket socket_;
  std::map<std::string, Entry> entries_;
  // For each other replica, the keys whose latest value has not been sent to it.
  std::map<rds::Address, std::set<std::string>> owed_;
};

}  // namespace store
