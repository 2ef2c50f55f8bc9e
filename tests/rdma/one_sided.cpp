// Verifies one-sided operations between two hosts. It is built for librds and for the kernel.
//
//   one-sided owner LOCAL PEER             offers buffers until the initiator has finished
//   one-sided initiator LOCAL PEER PART... with the parts sizes, errors, exact, atomics, pointers
//                                          and churn
//
// The last four need librds as the owner, and the last three also as the initiator.
#include <arpa/inet.h>
#include <rds/rds.h>
#include <rds/testing.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Memory = std::span<std::uint8_t>;

constexpr std::size_t kPage = 4096;
constexpr std::size_t kLargest = 1 << 20;
constexpr std::uint8_t kGuard = 0xa5;
constexpr int kPatienceMs = 60'000;

struct Note {
  enum Kind : std::uint32_t {
    kHello,
    kOffer,    // Asks for a buffer that is filled from `seed`; the answer carries its cookie.
    kWritten,  // The buffer has to hold the pattern of `seed` now.
    kRevoke,
    kCount,     // The answer's `size` is the number of kWritten that have come.
    kCapacity,  // The answer's `size` is the number of regions that could be registered at once.
    kIgnore,
    kFinish,
  };
  Kind kind = kHello;
  std::uint32_t size = 0;
  std::uint32_t misalignment = 0;
  std::uint32_t seed = 0;
  std::uint32_t region_flags = 0;
  // A kernel does not finish a teardown until the regions made through the connection are freed.
  std::uint32_t is_brief = 0;
};

void require(bool condition, const std::string& complaint) {
  if (!condition) throw std::runtime_error(complaint);
}

// A buffer at a chosen offset in its page, with guard bytes around it.
class Arena {
 public:
  Memory place(std::size_t size, std::size_t misalignment, std::uint32_t seed) {
    const std::size_t to_page = kPage - reinterpret_cast<std::uintptr_t>(bytes_.data()) % kPage;
    placed_ = Memory(bytes_).subspan(to_page + kPage + misalignment, size);
    std::ranges::fill(guarded(), kGuard);
    fill(placed_, seed);
    return placed_;
  }

  bool holds(std::uint32_t seed) const {
    std::vector<std::uint8_t> wanted(guarded().size(), kGuard);
    fill(Memory(wanted).subspan(kPage, placed_.size()), seed);
    return std::ranges::equal(guarded(), wanted);
  }

 private:
  static void fill(Memory memory, std::uint32_t seed) {
    std::mt19937_64 random(seed);
    for (std::size_t at = 0; at < memory.size(); at += 8) {
      const std::uint64_t word = random();
      std::memcpy(&memory[at], &word, std::min<std::size_t>(8, memory.size() - at));
    }
  }
  Memory guarded() const { return {placed_.data() - kPage, placed_.size() + 2 * kPage}; }

  std::vector<std::uint8_t> bytes_ = std::vector<std::uint8_t>(kLargest + 4 * kPage);
  Memory placed_;
};

class Line {
 public:
  struct Arrival {
    std::optional<Note> note;
    std::uint64_t cookie = 0;
    std::optional<int> status;
  };

  Line(const char* local, const char* peer) : peer_(name_of(peer)) {
    const sockaddr_in name = name_of(local);
    check(fd_, "socket");
    check(rds_bind(fd_, reinterpret_cast<const sockaddr*>(&name), sizeof name), "bind");
  }
  Line(const Line&) = delete;
  ~Line() { rds_close(fd_); }

  void send(const Note& note) { send(&note, 0, nullptr, 0); }

  void send(const Note* note, int type, const void* argument, std::size_t size) {
    iovec piece{const_cast<Note*>(note), note != nullptr ? sizeof *note : 0};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(rds_atomic_args))]{};
    msghdr message{&peer_, sizeof peer_, &piece, 1};
    if (argument != nullptr) {
      message.msg_control = control;
      message.msg_controllen = CMSG_SPACE(size);
      *reinterpret_cast<cmsghdr*>(control) = {CMSG_LEN(size), SOL_RDS, type};
      std::memcpy(CMSG_DATA(reinterpret_cast<cmsghdr*>(control)), argument, size);
    }
    // A kernel cannot register memory while it reconnects.
    for (int tries = 0; rds_sendmsg(fd_, &message, 0) < 0; ++tries) {
      if ((errno != EAGAIN && errno != ENODEV) || tries == kPatienceMs / 50) check(-1, "sendmsg");
      ::usleep(50'000);
    }
  }

  std::optional<Arrival> receive(int timeout_ms) {
    const Clock::time_point end = Clock::now() + std::chrono::milliseconds(timeout_ms);
    Note note;
    iovec piece{&note, sizeof note};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(rds_rdma_notify))];
    msghdr message{nullptr, 0, &piece, 1, control, sizeof control};
    ssize_t size = 0;
    while ((size = rds_recvmsg(fd_, &message, MSG_DONTWAIT)) < 0) {
      if (errno != EAGAIN) check(-1, "recvmsg");
      if (Clock::now() > end) return std::nullopt;
      pollfd watched{fd_, POLLIN, 0};
      check(rds_poll(&watched, 1, 100), "poll");
    }
    Arrival arrival;
    if (size == sizeof note) arrival.note = note;
    const cmsghdr* first = CMSG_FIRSTHDR(&message);
    if (first != nullptr && first->cmsg_type == RDS_CMSG_RDMA_DEST) {
      std::memcpy(&arrival.cookie, CMSG_DATA(first), sizeof arrival.cookie);
    } else if (first != nullptr && first->cmsg_type == RDS_CMSG_RDMA_STATUS) {
      rds_rdma_notify notice{};
      std::memcpy(&notice, CMSG_DATA(first), sizeof notice);
      arrival.status = notice.status;
    }
    return arrival;
  }

  std::uint32_t capacity(Memory memory) const {
    std::vector<std::uint64_t> cookies;
    std::uint64_t cookie = 0;
    const rds_get_mr_args region{{reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()},
                                 reinterpret_cast<std::uintptr_t>(&cookie)};
    while (cookies.size() < 100 &&
           rds_setsockopt(fd_, SOL_RDS, RDS_GET_MR, &region, sizeof region) == 0) {
      cookies.push_back(cookie);
    }
    for (const std::uint64_t each : cookies) free_region(each, RDS_RDMA_INVALIDATE);
    return cookies.size();
  }

  // A use-once region may have been freed already.
  void free_region(std::uint64_t cookie, std::uint64_t flags) const {
    const rds_free_mr_args arguments{cookie, flags};
    if (rds_setsockopt(fd_, SOL_RDS, RDS_FREE_MR, &arguments, sizeof arguments) < 0 &&
        errno != EINVAL) {
      check(-1, "RDS_FREE_MR");
    }
  }

 private:
  static sockaddr_in name_of(const char* address) {
    sockaddr_in name{AF_INET, htons(4100)};
    require(inet_pton(AF_INET, address, &name.sin_addr) == 1, "an IPv4 address is needed");
    return name;
  }
  static void check(int result, const std::string& call) {
    require(result >= 0, call + ": " + rds_last_error());
  }

  int fd_ = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  sockaddr_in peer_;
};

void own(Line& line) {
  Arena arena;
  std::uint64_t cookie = 0;
  const auto free_region = [&](std::uint64_t flags) {
    if (cookie != 0) line.free_region(std::exchange(cookie, 0), flags);
  };
  std::uint32_t writes = 0;
  for (bool is_brief = false;;) {
    const auto arrival = line.receive(is_brief ? 1000 : kPatienceMs);
    if (!arrival) {
      require(std::exchange(is_brief, false), "the initiator fell silent");
      free_region(RDS_RDMA_INVALIDATE);
      continue;
    }
    require(arrival->note.has_value(), "a silent transfer sent a message");
    const Note& note = *arrival->note;
    switch (note.kind) {
      case Note::kOffer: {
        free_region(0);
        const Memory memory = arena.place(note.size, note.misalignment, note.seed);
        const rds_get_mr_args region{
            {reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()},
            reinterpret_cast<std::uintptr_t>(&cookie),
            note.region_flags};
        line.send(&note, RDS_CMSG_RDMA_MAP, &region, sizeof region);
        is_brief = note.is_brief != 0;
        break;
      }
      case Note::kWritten:
        require(arena.holds(note.seed), "wrong bytes after write " + std::to_string(note.seed));
        ++writes;
        break;
      case Note::kRevoke: free_region(RDS_RDMA_INVALIDATE); [[fallthrough]];
      case Note::kHello: line.send(note); break;
      case Note::kCount: line.send({Note::kCount, std::exchange(writes, 0)}); break;
      case Note::kCapacity:
        free_region(0);
        line.send({Note::kCapacity, line.capacity(arena.place(note.size, 0, 0))});
        break;
      case Note::kIgnore: break;
      case Note::kFinish:
        free_region(RDS_RDMA_INVALIDATE);
        line.send(note);
        // Gives a kernel time to send it.
        line.receive(500);
        return;
    }
  }
}

class Initiator {
 public:
  Initiator(Line& line, const char* local, const char* peer)
      : line_(line), local_(local), peer_(peer) {
    // The owner may not have bound its port yet.
    for (int tries = 0;; ++tries) {
      require(tries < kPatienceMs / 500, "the owner does not answer");
      line_.send({Note::kHello});
      if (line_.receive(500)) break;
    }
    ask({Note::kCount});
  }

  void sizes() {
    std::uint32_t rounds = 0;
    for (const std::uint32_t size : {1, 7, 4095, 4096, 4097, 65536, 100'001, 1 << 20}) {
      for (const std::uint32_t misalignment : {0, 1, 4093}) {
        // The kernel's regions and transfers end at 1 MiB, wherever in a page they start.
        if (size == kLargest && misalignment == 1) continue;
        const std::string which =
            std::to_string(size) + " bytes at " + std::to_string(misalignment);
        const std::uint32_t seed = 3 * ++rounds;
        offer({Note::kOffer, size, misalignment, seed});
        const Memory memory = arena_.place(size, misalignment * 7 % kPage, seed + 1);
        transfer(memory, RDS_RDMA_FENCE, Note{Note::kIgnore});
        require(await_status() == RDS_RDMA_SUCCESS && arena_.holds(seed), "read of " + which);

        arena_.place(size, misalignment * 7 % kPage, seed + 2);
        const Note written{.kind = Note::kWritten, .seed = seed + 2};
        if (rounds % 2 == 0) {
          transfer(memory, RDS_RDMA_READWRITE, written);
        } else {
          transfer(memory, RDS_RDMA_READWRITE | RDS_RDMA_SILENT, std::nullopt);
          line_.send(written);
        }
        require(await_status() == RDS_RDMA_SUCCESS, "write of " + which);
      }
    }
    require(ask({Note::kCount}).note->size == rounds, "the owner missed a write's message");
    std::printf("sizes: %u reads and %u writes verified\n", rounds, rounds);
  }

  void errors() {
    offer({.kind = Note::kOffer, .size = 100, .is_brief = 1});
    // A kernel's offer keeps the region alive until it is acknowledged and has left the send ring,
    // which is cleared only every 16 sends.
    for (int i = 0; i < 20; ++i) ask({Note::kCount});
    expect_remote_error("a bad range", 16 * kPage);
    cookie_ = 0x00bad000;
    expect_remote_error("a bad key", 0);
    std::puts("errors: a bad key and a bad range were remote errors");
  }

  // A kernel's regions span whole pages, and it revokes keys lazily.
  void exact() {
    offer({Note::kOffer, 100, 50, 1});
    expect_remote_error("a byte past the end", 1);
    cookie_ -= std::uint64_t{1} << 32;
    expect_remote_error("a byte before the start", 0);
    cookie_ += std::uint64_t{1} << 32;
    transfer(arena_.place(100, 0, 0), 0, Note{Note::kIgnore});
    require(await_status() == RDS_RDMA_SUCCESS && arena_.holds(1), "a cookie after a reconnect");
    ask({Note::kRevoke});
    expect_remote_error("a revoked key", 0);
    line_.send({.kind = Note::kWritten, .seed = 1});
    require(ask({Note::kCount}).note->size == 1, "the buffer was not checked");
    std::puts("exact: nothing outside a live region was reached");
  }

  void atomics() {
    offer({Note::kOffer, 64, 8, 1});
    const std::uint64_t first = atomic(RDS_CMSG_ATOMIC_FADD, 5, 0);
    require(first == std::mt19937_64(1)(), "fetch-and-add returned another value");
    require(atomic(RDS_CMSG_ATOMIC_CSWP, first, 1) == first + 5, "fetch-and-add did not add");
    require(atomic(RDS_CMSG_ATOMIC_CSWP, first + 5, 77) == first + 5, "a mismatch swapped");
    require(atomic(RDS_CMSG_ATOMIC_FADD, 0, 0) == 77, "a match did not swap");
    std::puts("atomics: fetch-and-add and compare-and-swap verified");
  }

  void pointers() {
    offer({Note::kOffer, 8192, 0, 1});
    void* forbidden = ::mmap(nullptr, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(forbidden != MAP_FAILED, "cannot map two pages");
    for (const std::size_t size : {8, 4096, 8192}) {
      for (const std::uint64_t flags : {0, RDS_RDMA_READWRITE}) {
        transfer({static_cast<std::uint8_t*>(forbidden), size}, flags,
                 Note{.kind = Note::kWritten, .seed = UINT32_MAX});
        require(await_status() == RDS_RDMA_OTHER_ERROR, "a bad pointer was not reported");
      }
    }
    ::munmap(forbidden, 8192);
    transfer(arena_.place(8192, 0, 0), 0, Note{Note::kIgnore});
    require(await_status() == RDS_RDMA_SUCCESS && arena_.holds(1), "a bad pointer had an effect");
    std::puts("pointers: bad local memory failed only its own transfers");
  }

  void churn() {
    constexpr std::uint32_t kRounds = 150;
    const std::uint32_t capacity = ask({Note::kCapacity, 10'000}).note->size;
    require(capacity > 0 && capacity < kRounds / 10, "the owner's pool of regions is not tiny");
    for (int half = 0; half < 2; ++half) {
      const Clock::time_point start = Clock::now();
      for (std::uint32_t round = 1; round <= kRounds; ++round) {
        offer({Note::kOffer, 10'000, round, round, round % 2 == 0 ? RDS_RDMA_USE_ONCE : 0U});
        transfer(arena_.place(10'000, 0, round + 1), RDS_RDMA_READWRITE,
                 Note{.kind = Note::kWritten, .seed = round + 1});
        const bool drops = round % 15 == 0;
        require(!drops || rds_test_drop(local_, peer_) == 0, "cannot drop the connection");
        const int status = await_status();
        require(status == RDS_RDMA_SUCCESS || (drops && status == RDS_RDMA_DROPPED),
                "a write failed");
      }
      require(ask({Note::kCount}).note->size >= kRounds - kRounds / 15, "the owner missed writes");
      std::printf("churn: %u regions in %.1f s\n", kRounds,
                  std::chrono::duration<double>(Clock::now() - start).count());
    }
    require(ask({Note::kCapacity, 10'000}).note->size == capacity, "the owner's pool has shrunk");
    std::printf("churn: the pool holds %u regions, as before\n", capacity);
  }

  // A kernel cancels what is unsent when its socket closes, so this waits for the answer.
  void finish() { ask({Note::kFinish}); }

 private:
  Line::Arrival await(auto matches) {
    while (true) {
      const auto arrival = line_.receive(kPatienceMs);
      require(arrival.has_value(), "nothing came");
      if (matches(*arrival)) return *arrival;
      require(arrival->note && arrival->note->kind == Note::kHello, "something unasked came");
    }
  }
  Line::Arrival ask(const Note& note) {
    line_.send(note);
    return await(
        [&](const Line::Arrival& each) { return each.note && each.note->kind == note.kind; });
  }
  int await_status() {
    return await([](const Line::Arrival& each) { return each.status.has_value(); })
        .status.value_or(-1);
  }
  void offer(const Note& note) {
    cookie_ = ask(note).cookie;
    require(cookie_ != 0, "no cookie came");
  }

  // In two pieces, unless it is tiny or would then be too many pages for a kernel.
  void transfer(Memory memory, std::uint64_t flags, const std::optional<Note>& note,
                std::uint64_t offset = 0) {
    const std::size_t cut = memory.size() == kLargest ? 0 : memory.size() / 3;
    const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
    const rds_iovec pieces[] = {{start, cut}, {start + cut, memory.size() - cut}};
    const std::size_t skipped = cut == 0 ? 1 : 0;
    const rds_rdma_args arguments{cookie_,
                                  {offset, memory.size()},
                                  reinterpret_cast<std::uintptr_t>(&pieces[skipped]),
                                  2 - skipped,
                                  flags | RDS_RDMA_NOTIFY_ME};
    line_.send(note ? &*note : nullptr, RDS_CMSG_RDMA_ARGS, &arguments, sizeof arguments);
  }

  void expect_remote_error(const std::string& what, std::uint64_t offset) {
    const Memory memory = arena_.place(100, 0, 9);
    transfer(memory, 0, Note{.kind = Note::kWritten, .seed = UINT32_MAX}, offset);
    const int status = await_status();
    require(status == RDS_RDMA_REMOTE_ERROR, what + " gave status " + std::to_string(status));
    ask({Note::kCount});
  }

  std::uint64_t atomic(int type, std::uint64_t compare_or_add, std::uint64_t swap) {
    std::uint64_t old = 0;
    rds_atomic_args arguments{.cookie = cookie_,
                              .local_addr = reinterpret_cast<std::uintptr_t>(&old),
                              .flags = RDS_RDMA_NOTIFY_ME};
    if (type == RDS_CMSG_ATOMIC_FADD) {
      arguments.fadd.add = compare_or_add;
    } else {
      arguments.cswp = {compare_or_add, swap};
    }
    const Note note{Note::kIgnore};
    line_.send(&note, type, &arguments, sizeof arguments);
    require(await_status() == RDS_RDMA_SUCCESS, "an atomic failed");
    return old;
  }

  Line& line_;
  const char* local_;
  const char* peer_;
  Arena arena_;
  std::uint64_t cookie_ = 0;
};

}  // namespace

int main(int count, char** words) try {
  require(count >= 4, "usage: one-sided owner|initiator LOCAL PEER [PART]...");
  Line line(words[2], words[3]);
  if (words[1] == std::string("owner")) {
    own(line);
    return 0;
  }
  Initiator initiator(line, words[2], words[3]);
  const std::pair<std::string, void (Initiator::*)()> parts[] = {
      {"sizes", &Initiator::sizes},       {"errors", &Initiator::errors},
      {"exact", &Initiator::exact},       {"atomics", &Initiator::atomics},
      {"pointers", &Initiator::pointers}, {"churn", &Initiator::churn}};
  for (const std::string name : std::span(words + 4, count - 4)) {
    const auto* part = std::ranges::find(parts, name, [](const auto& each) { return each.first; });
    require(part != std::end(parts), "there is no part " + name);
    (initiator.*part->second)();
  }
  initiator.finish();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "one-sided: %s\n", error.what());
  return 1;
}
