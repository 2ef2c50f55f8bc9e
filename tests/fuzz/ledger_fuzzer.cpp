// A new host is handed a ledger with any head and any records. Whether or not it accepts that, it
// has to come to serve, deliver a message, and keep a ledger that its own successor can read.
#include <fcntl.h>
#include <unistd.h>

#include "rds/attach/names.hpp"
#include "rds/host/tenure.hpp"
#include "tests/fuzz/fuzzer.hpp"
#include "transport/loop/loop_transport.hpp"

namespace librds::fuzz::ledger {
namespace {

using namespace attach;
using namespace std::chrono_literals;

// The heirs' name is shared with other processes, so the address is this process's own.
const Address kHeir = Address::from(in_addr{htonl(0x0c000000 + ::getpid())});
// In an input it stands for that address.
const Address kHeirInInput = *Address::parse("10.0.0.1");
constexpr std::size_t kMostRecords = 16;
constexpr std::size_t kHeadSize = offsetof(LedgerHead, congested_ports);

void write_part(const UniqueFd& file, std::size_t offset, std::vector<std::byte> bytes) {
  const Bytes marker = std::as_bytes(std::span(kHeirInInput.bytes));
  while (void* found = bytes.empty()
                           ? nullptr
                           : ::memmem(bytes.data(), bytes.size(), marker.data(), marker.size())) {
    std::memcpy(found, kHeir.bytes.data(), marker.size());
  }
  FUZZ_CHECK(::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) >= 0);
}

std::shared_ptr<Deeds> make_deeds(Input& input, std::uint16_t tcp_port) {
  UniqueFd file = std::move(*create_memory_file());
  FUZZ_CHECK(allocate_pages(file.get(), Ledger::size_for(kMostRecords) - 1, 1).ok());
  FUZZ_CHECK(add_seals(file.get(), F_SEAL_SHRINK).ok());
  write_part(file, 0, input.take_copy(kHeadSize));
  const std::size_t ports = input.take() % kMostRecords;
  write_part(file, Ledger::kPortsOffset, input.take_copy(ports * sizeof(PortRecord)));
  write_part(file, Ledger::kConnectionsOffset,
             input.take_copy(kMostRecords * sizeof(ConnectionRecord)));
  return *Deeds::from(
      {std::move(file), std::move(*take_name(heirs_name(tcp_port, kHeir), SOCK_DGRAM))});
}

void run(Input input) {
  Settings settings;
  settings.transport = TransportMode::kLoop;
  settings.log = LogLevel::kOff;
  settings.max_peers = 2 * kMostRecords;
  Context context(settings, {Time(1h), 20'000 * 24h, 1}, [](LogLevel, std::string_view) {});
  LoopTransport loop(context);
  context.add_transport(TransportKind::kLoop, loop);
  const std::shared_ptr<Deeds> deeds = make_deeds(input, settings.tcp_port);
  Tenure tenure(**context.open_node(kHeir), false);
  FUZZ_CHECK(tenure.awaits_ledger());

  const bool is_accepted = tenure.inherit(*deeds).ok();
  if (is_accepted) {
    // The first socket comes back, and has had the message that was arriving.
    const LedgerCopy earlier = *deeds->copy_ledger(kHeir);
    if (!earlier.ports.empty()) FUZZ_CHECK(tenure.enter(earlier.ports.front(), UINT64_MAX).ok());
  }
  for (int round = 0; tenure.is_recovering(); ++round) {
    FUZZ_CHECK(round < 100);
    context.set_time(context.now() + 50ms);
    context.fire_timers();
    context.flush();
  }

  Socket& socket = **context.bind({{kHeir, 0}});
  for (int message = 0; message < 3; ++message) {
    FUZZ_CHECK(socket.send({.to = socket.local()}).ok());
    context.flush();
  }
  FUZZ_CHECK(socket.received().size() == 3 && socket.is_drained());
  if (is_accepted) {
    const Result<LedgerCopy> own = tenure.deeds()->copy_ledger(kHeir);
    FUZZ_CHECK(own.ok() && own->incarnation == tenure.node().incarnation());
  }
  context.remove_nodes();
}

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  for (const std::uint64_t next_tx : {std::uint64_t{100}, UINT64_MAX - 1}) {
    const LedgerHead head{.generation = 5,
                          .incarnation = 77,
                          .address = kHeirInInput,
                          .connections = {kMostRecords, 2},
                          .ports = {Ledger::kPortCapacity, 2}};
    const PeerHistory history{PeerKind::kLibrds, 77, 90, 99};
    seeds.emplace_back()
        .add_bytes(std::as_bytes(std::span(&head, 1)).first(kHeadSize))
        .add('\2', PortRecord{1, 4000, 0, 11, 12}, PortRecord{1, 4001, 0, 13, 14},
             ConnectionRecord{1, 1, 0, 0, 0, {kHeirInInput}, history, next_tx, {3, 11, 99}},
             ConnectionRecord{1, 1, 0, 0, 0, {*Address::parse("10.0.0.2")}, history, next_tx});
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("ledger", {run, make_seeds, 1000});

}  // namespace
}  // namespace librds::fuzz::ledger
