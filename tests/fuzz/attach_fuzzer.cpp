// The attach protocol, the mailbox and the ledger: a client that sends any request, and writes
// anything to the memory that it shares with a real host, and to what it brings to the next one.
// The host is on the loop transport, so nothing that the
// client asks for leaves the process.
#include <unistd.h>

#include "rds/api/library.hpp"
#include "rds/core/node.hpp"
#include "rds/host/host.hpp"
#include "tests/fuzz/fuzzer.hpp"

namespace librds::fuzz::attachment {
namespace {

using namespace attach;

enum class Step : std::uint8_t {
  kRequest,
  kPacket,
  kRecord,
  kPoke,
  kIncoming,
  kReconnect,
  kClose,
  kName,
  kPokeRecord,
  kChangeHost,
  kCount
};
enum class Passed : std::uint8_t {
  kNothing,
  kHiddenEnd,
  kTheirEnd,
  kOwnedByHost,
  kNoSocket,
  kCount
};

constexpr std::uint16_t kClientPort = 4000;
constexpr std::uint16_t kOwnedPort = 4001;
constexpr std::size_t kMaxSteps = 40;
const Address kNode = *Address::parse("10.0.0.1");

// It holds the library's lock throughout, so the background thread never drives.
class Scene {
 public:
  Scene() {
    FUZZ_CHECK(Library::get().ok());
    // Only the name of its door is shared with other processes, so that one is this process's own.
    door_ = Address::from(in_addr{htonl(0x0b000000 + ::getpid())});
    FUZZ_CHECK(library().host().host(door_).ok());
    bystander_ = *lane().context().bind({{door_, 9}});
    ends_.emplace(std::move(*Descriptor::open(0)));
    owned_ = *library().open_socket(0);
    OpenSocket& owner = *library().table().find(owned_);
    owner.set_binding(std::move(*bind_here(owner, {{door_, kOwnedPort}})));
    reconnect();
  }
  ~Scene() { Library::reset(); }

  void take_step(Input& input) {
    switch (input.take_choice<Step>()) {
      case Step::kRequest: {
        const auto passed = input.take_choice<Passed>();
        auto request = input.take<Request>();
        request.version = kVersion;
        request.endpoint.address = here_if_node(request.endpoint.address);
        if (request.inode == 0) request.inode = inode_;
        ask(std::as_bytes(std::span(&request, 1)), passed);
        break;
      }
      case Step::kPacket: ask(input.take_bytes(input.take()), Passed::kNothing); break;
      case Step::kRecord: write_record(input); break;
      case Step::kPoke: {
        const std::size_t word = input.take() % (sizeof(MailboxPage) / sizeof(std::uint64_t));
        const auto value = input.take<std::uint64_t>();
        if (memory_)
          std::memcpy(reinterpret_cast<std::byte*>(&memory_->page()) + word * sizeof value, &value,
                      sizeof value);
        wake_host();
        break;
      }
      case Step::kIncoming: {
        const std::uint8_t size = input.take();
        static_cast<void>(send_from_bystander(kClientPort + size % 2, size * size * 16));
        break;
      }
      case Step::kPokeRecord: poke_record(input); break;
      case Step::kChangeHost: change_host(input); break;
      case Step::kReconnect: reconnect(); break;
      case Step::kClose: ends_->their_end.reset(); break;
      default: check_name(input.take_bytes(input.take()));
    }
    lane().step();
  }

  void check_bystander_is_served() {
    const std::uint16_t port = bystander_->local().port;
    for (Incoming first; bystander_->peek(first);) bystander_->consume();
    lane().step();
    FUZZ_CHECK(send_from_bystander(port, 77).ok());
    lane().step();
    bool has_arrived = false;
    for (Incoming first; bystander_->peek(first); bystander_->consume()) {
      has_arrived |= first.from.port == port && first.payload.size() == 77;
    }
    FUZZ_CHECK(has_arrived);
  }

 private:
  static Library& library() { return *Library::current(); }
  static Lane& lane() { return library().lane(); }
  Address here_if_node(const Address& address) const { return address == kNode ? door_ : address; }

  static void check_name(Bytes bytes) {
    const auto name =
        SocketName::parse({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    if (name) FUZZ_CHECK(SocketName::parse(name->to_string(1)).value().local == name->local);
  }

  void reconnect() {
    connection_.emplace(
        std::move(*HostConnection::open(node_name(lane().settings().tcp_port, door_))));
    lane().step();
  }

  void ask(Bytes packet, Passed passed) {
    const std::array choices{-1, ends_->descriptor.our_end(), ends_->their_end.get(), owned_,
                             lane().reactor().descriptor()};
    const int fd = choices.at(static_cast<int>(passed));
    // Any trusted client may ask for the whole address, and `change_host` covers that.
    if (Input(packet).take<Request>().operation == Operation::kYield) return;
    // A client cannot pass the host's own descriptors as the hidden end of a new socket.
    if (passed == Passed::kOwnedByHost &&
        Input(packet).take<Request>().operation != Operation::kAdopt)
      return;
    send_packet(connection_->descriptor(), packet, {&fd, fd >= 0 ? 1U : 0U});
    lane().step();
    read_replies();
  }

  void read_replies() {
    for (Answer answer; receive_packet(connection_->descriptor(),
                                       std::as_writable_bytes(std::span(&answer.reply, 1)),
                                       answer.descriptors) > 0;
         answer = {}) {
      FUZZ_CHECK(answer.reply.text.back() == '\0');
      FUZZ_CHECK((answer.reply.error != 0) == (answer.reply.text[0] != '\0'));
      if (answer.reply.operation == Operation::kDeeds) deeds_ = std::move(answer.descriptors);
      // Only a reply that attaches has a port.
      if (answer.reply.local.port == 0 || !answer.descriptors[0]) continue;
      memory_ = *Mailbox::open(answer.descriptors[0]);
      inode_ = answer.reply.inode;
    }
  }

  void wake_host() { connection_->send({.operation = Operation::kWake, .inode = inode_}); }

  void write_record(Input& input) {
    const bool publishes = input.take() % 2 == 0;
    auto record = input.take<SendRecord>();
    record.to = here_if_node(record.to);
    if (!memory_) return;
    OutboxWriter writer(*memory_);
    const Result<Place> place = writer.write({.length = record.length % (1 << 20)});
    if (!place.ok()) return;
    SendRecord& written = *memory_->outbox().find<SendRecord>(*place);
    record.serial += written.serial;
    written = record;
    if (publishes) static_cast<void>(writer.append(*place));
    wake_host();
  }

  void poke_record(Input& input) {
    const std::uint8_t where = input.take();
    const auto value = input.take<std::uint32_t>();
    if (!memory_) return;
    Arena& arena = where / 16 % 2 == 0 ? memory_->outbox() : memory_->inbox();
    if (auto* words = arena.find<std::uint32_t>(1024 + where / 32)) words[where % 16] = value;
  }

  // The next host gets a copy of the ledger in which one word of the head or a record is changed.
  void change_host(Input& input) {
    const std::uint8_t word = input.take();
    const auto value = input.take<std::uint32_t>();
    UniqueFd listener;
    bystander_->close();
    lane().step();
    const bool has_yielded = library().host().yield(door_, {}, listener).ok();
    if (has_yielded) {
      library().host().hang_up_on(door_);
      FUZZ_CHECK(library().host().host(door_, {}, std::move(listener)).ok());
      reconnect();
    }
    if (has_yielded && memory_ && deeds_[0]) {
      const UniqueFd ledger = std::move(*create_shared_file(Ledger::size_for(16)));
      std::array<std::uint32_t, 64> words{};
      for (const off_t start : {std::size_t{0}, Ledger::kConnectionsOffset}) {
        FUZZ_CHECK(::pread(deeds_[0].get(), words.data(), sizeof words, start) > 0);
        if ((word % 2 == 0) == (start == 0)) words[word / 2 % words.size()] = value;
        FUZZ_CHECK(::pwrite(ledger.get(), words.data(), sizeof words, start) > 0);
      }
      connection_->send({.operation = Operation::kInherit}, std::array{ledger.get()});
      lane().step();
      connection_->send({.operation = Operation::kRejoin,
                         .flags = kHasTransport,
                         .inode = inode_,
                         .endpoint = {door_, kClientPort}},
                        std::array{memory_->file().get(), ends_->descriptor.our_end()});
    }
    // The node's own clock is moved on, so that a wait for sockets that never come takes no time.
    for (int round = 0; round < 3; ++round) lane().step();
    for (int round = 0; library().host().tenure_of(door_)->is_recovering(); ++round) {
      FUZZ_CHECK(round < 100);
      lane().context().set_time(lane().context().now() + std::chrono::milliseconds(50));
      lane().context().fire_timers();
    }
    read_replies();
    bystander_ = *lane().context().bind({{door_, 0}});
  }

  Status send_from_bystander(std::uint16_t port, std::uint32_t size) {
    static std::array<std::byte, 1 << 20> payload;
    const iovec piece{payload.data(), size};
    return bystander_->send({.to = {door_, port}, .pieces = {&piece, 1}, .length = size});
  }

  std::lock_guard<LaneLock> lock_{Library::mutex()};
  Address door_;
  Socket* bystander_ = nullptr;
  int owned_ = -1;
  std::optional<Descriptor::Pair> ends_;
  std::optional<HostConnection> connection_;
  std::shared_ptr<Mailbox> memory_;
  std::uint64_t inode_ = 0;
  PassedDescriptors deeds_;
};

void run(Input input) {
  [[maybe_unused]] static const int kConfigured = ::setenv("RDS_TRANSPORT", "loop", 1) |
                                                  ::setenv("RDS_LOG", "off", 1) |
                                                  ::setenv("RDS_MAX_CLIENT_BYTES", "8m", 1);
  Scene scene;
  for (std::size_t step = 0; step < kMaxSteps && !input.empty(); ++step) scene.take_step(input);
  scene.check_bystander_is_served();
}

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  const Endpoint client{kNode, kClientPort};
  const SendRecord record{
      .length = 100, .port = kClientPort, .has_zerocopy_cookie = 1, .to = kNode};
  const auto begin = [&](bool adopts) -> Seed& {
    return seeds.emplace_back().add(
        Step::kRequest, adopts ? Passed::kOwnedByHost : Passed::kHiddenEnd,
        Request{.operation = adopts ? Operation::kAdopt : Operation::kBind,
                .flags = kHasTransport,
                .inode = 1,
                .endpoint = client});
  };
  const auto ask = [&](Request request) {
    seeds.back().add(Step::kRequest, Passed::kNothing, request);
  };
  for (const bool adopts : {false, true}) {
    for (auto operation = Operation::kHello; operation <= Operation::kFree;
         operation = Operation(static_cast<int>(operation) + 1)) {
      begin(adopts).add(Step::kRecord, '\0', record, Step::kIncoming, '\x20', Step::kIncoming,
                        '\xff');
      ask({.operation = operation, .size = 64, .endpoint = client});
      seeds.back().add(Step::kPoke, '\1', std::uint64_t{1}, Step::kClose);
    }
  }
  for (std::uint32_t kind = 0; kind <= static_cast<int>(Transfer::Kind::kCompareSwap); ++kind) {
    begin(false);
    ask({.operation = Operation::kAddShadow, .size = 4096});
    ask({.operation = Operation::kRegister, .size = 4096});
    seeds.back().add(Step::kRecord, '\1', record);
    // The first key that the loop transport gives out.
    ask({.operation = Operation::kTransfer, .size = 8, .place = 1024, .transfer = {kind, 0x103}});
    ask({.operation = Operation::kTakeTransferNotices});
    ask({.operation = Operation::kFree, .cookie = 0x103});
    seeds.back().add(Step::kReconnect);
    ask({.operation = Operation::kDescribe, .number = RDS6_INFO_SOCKETS});
  }
  for (std::uint8_t word = 0; word < 40; ++word) {
    begin(false).add(Step::kRecord, '\0', record, Step::kIncoming, '\x20', Step::kPokeRecord, word,
                     std::uint32_t{1025}, Step::kChangeHost, word, std::uint32_t{1},
                     Step::kIncoming, '\x20');
  }
  const std::string name = SocketName{16385, client}.to_string(1);
  seeds.emplace_back()
      .add(Step::kName, static_cast<std::uint8_t>(name.size()))
      .add_bytes(std::as_bytes(std::span(name)));
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("attach", {run, make_seeds, 300});

}  // namespace
}  // namespace librds::fuzz::attachment
