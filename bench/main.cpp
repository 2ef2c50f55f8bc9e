// One end of one measurement. scripts/bench starts the pairs; this prints its figures as JSON.
#include <filesystem>
#include <fstream>
#include <iostream>

#include <sstream>
#include <thread>

#include "apps/common/command_line.hpp"
#include "apps/common/failure.hpp"
#include "bench/usage.hpp"
#include "bench/workload.hpp"

namespace librds::bench {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatienceForServer = 120s;

// The file appears whole or not at all.
void announce(const std::string& path, const std::string& greeting) {
  std::ofstream(path + ".new", std::ios::binary) << greeting;
  std::filesystem::rename(path + ".new", path);
}

std::string await_server(const std::string& path) {
  const auto deadline = std::chrono::steady_clock::now() + kPatienceForServer;
  while (!std::filesystem::exists(path)) {
    if (std::chrono::steady_clock::now() > deadline)
      throw tools::Failure("no server created " + path);
    std::this_thread::sleep_for(10ms);
  }
  std::ostringstream greeting;
  greeting << std::ifstream(path, std::ios::binary).rdbuf();
  return greeting.str();
}

int run(tools::Arguments arguments) {
  std::string system_name;
  std::string work;
  std::string local;
  std::string peer;
  std::string ready_file;
  std::uint16_t port = 4000;
  unsigned peers = 1;
  bool keeps_default_buffers = false;
  Plan plan;
  tools::CommandLine line("rds-bench", "One end of one measurement of scripts/bench.",
                          "  rds-bench --server rds rate 127.0.0.2 127.0.0.1 /tmp/ready &\n"
                          "  rds-bench rds rate 127.0.0.1 127.0.0.2 /tmp/ready");
  line.text({"system", "SYSTEM", "rds, tcp-spinning, or another that bench/here.sh names"},
            system_name);
  line.text({"work", "WORK", "round-trip, shared-round-trip, rate, bursts or idle"}, work);
  line.text({"local", "ADDRESS", "This end"}, local);
  line.text({"peer", "ADDRESS", "The other end"}, peer);
  line.text({"ready", "FILE", "The server creates it, and the client waits for it"}, ready_file);
  line.flag("--server", "Echo or receive", plan.is_server);
  line.number({"--port", "PORT", "The client's; the server has the next"}, port, {2, 60'000});
  line.number({"--size", "BYTES", "Of each message"}, plan.size, {kSmallestMessage, 1 << 20});
  line.number({"--batch", "COUNT", "Messages for each call of the rate"}, plan.batch, {1, 1024});
  line.number({"--threads", "COUNT", "For bursts and shared-round-trip"}, plan.threads, {1, 1024});
  line.flag("--default-buffers", "Leave the sizes of RDS's buffers alone", keeps_default_buffers);
  line.number({"--peers", "COUNT", "The server's address and those that follow it"}, peers,
              {1, 10'000});
  line.number({"--helper", "PID", "A process whose CPU time counts too"}, plan.helper);
  line.duration({"--warm-up", "TIME", "Not measured"}, plan.warm_up, 0ms);
  line.duration({"--time", "TIME", "Measured"}, plan.length, 1ms);
  if (!line.parse(arguments)) return 0;

  const std::map<std::string, tools::Json (*)(System&, const Plan&)> workloads{
      {"round-trip", run_round_trips},
      {"shared-round-trip", run_shared_round_trips},
      {"rate", run_one_way},
      {"idle", run_idle}};
  if (!workloads.contains(work) && work != "bursts")
    throw tools::UsageError("there is no work '" + work + "'");
  if (!systems().contains(system_name))
    throw tools::UsageError("this build has no system '" + system_name + "'");

  Setup setup{plan.is_server,
              tools::Endpoint::resolve(local).with_port(port + (plan.is_server ? 1 : 0)),
              tools::Endpoint::resolve(peer).with_port(port + (plan.is_server ? 0 : 1)), plan.size,
              keeps_default_buffers};
  if (work == "bursts") {
    std::cout << run_bursts(systems().at(system_name), setup, plan).to_string() << std::endl;
    return 0;
  }
  if (!plan.is_server) setup.server_greeting = await_server(ready_file);
  const std::unique_ptr<System> system = systems().at(system_name)(setup);
  const std::int64_t resident_before = resident_bytes();
  if (peers > 1) system->add_peers(peers - 1);
  const std::int64_t resident_for_peers = resident_bytes() - resident_before;
  if (plan.is_server) {
    announce(ready_file, system->greeting());
    system->accept();
  }
  tools::Json figures = workloads.at(work)(*system, plan);
  if (peers > 1)
    figures.real("bytes_per_peer", static_cast<double>(resident_for_peers) / (peers - 1));
  std::cout << figures.to_string() << std::endl;
  return 0;
}

}  // namespace
}  // namespace librds::bench

int main(int count, char** words) {
  using namespace librds;
  return tools::run_tool("rds-bench",
                         [&] { return bench::run(tools::arguments_of(count, words)); });
}
