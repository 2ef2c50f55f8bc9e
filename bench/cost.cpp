// Moves messages between two addresses on the null device, for bench/cost.sh to count what librds
// spends on them. One thread plays both ends, so a receive never waits for its peer.
#include <arpa/inet.h>
#include <rds/rds.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace {

constexpr int kBufferBytes = 4 << 20;

struct Burst {
  int count;
  int size;
};

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "rds-bench-cost: %s; librds's last error: %s\n", what, rds_last_error());
  std::_Exit(1);
}

class End {
 public:
  explicit End(const char* address) : name_{AF_INET, htons(4000), {::inet_addr(address)}} {
    const int transport = RDS_TRANS_IB;
    require(rds_setsockopt(fd_, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof transport) == 0 &&
                rds_setsockopt(fd_, SOL_SOCKET, SO_SNDBUF, &kBufferBytes, sizeof(int)) == 0 &&
                rds_setsockopt(fd_, SOL_SOCKET, SO_RCVBUF, &kBufferBytes, sizeof(int)) == 0 &&
                rds_bind(fd_, name(), sizeof name_) == 0,
            "cannot set up a socket");
  }

  // Sends the messages one after another, and then has the peer read them.
  void pass_to(End& peer, Burst burst) {
    const auto [count, size] = burst;
    message_.resize(size);
    for (int i = 0; i < count; ++i) {
      message_.front() = message_.back() = static_cast<char>(i);
      require(rds_sendto(fd_, message_.data(), size, 0, peer.name(), sizeof name_) == size,
              "cannot send");
    }
    for (int i = 0; i < count; ++i) {
      sockaddr_in from{};
      socklen_t length = sizeof from;
      require(rds_recvfrom(peer.fd_, message_.data(), size, MSG_TRUNC,
                           reinterpret_cast<sockaddr*>(&from), &length) == size &&
                  message_.front() == static_cast<char>(i) && message_.back() == message_.front(),
              "a message is missing or wrong");
    }
  }

 private:
  const sockaddr* name() const { return reinterpret_cast<const sockaddr*>(&name_); }

  int fd_ = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  sockaddr_in name_;
  std::vector<char> message_;
};

// Bursts of one message are answered, which makes them round trips.
void exchange(End& a, End& b, Burst burst, int messages) {
  for (int moved = 0; moved < messages; moved += burst.count == 1 ? 2 : burst.count) {
    a.pass_to(b, burst);
    if (burst.count == 1) b.pass_to(a, burst);
  }
}

}  // namespace

// Callgrind begins a new file of counts at each call.
extern "C" [[gnu::noinline]] void cut_count() { std::fflush(stdout); }

int main(int count, char** words) {
  const auto number = [&](int index) { return count == 4 ? std::atoi(words[index]) : 0; };
  const Burst burst{number(2), number(1)};
  const int messages = number(3);
  if (burst.size <= 0 || burst.count <= 0 || messages <= 0 ||
      std::getenv("NULL_DEVICE_SYSFS") == nullptr) {
    std::fputs("rds-bench-cost is run by bench/cost.sh\n", stderr);
    return 2;
  }
  // Without TCP, nothing is sent to these addresses.
  ::setenv("RDS_TRANSPORT", "rdma", 1);
  End a("192.0.2.1");
  End b("192.0.2.2");
  // From small sends librds learns how slow callgrind is, and then batches as it does at full
  // speed.
  exchange(a, b, {1, 1}, 256);
  exchange(a, b, burst, messages / 4);
  cut_count();
  exchange(a, b, burst, messages);
  cut_count();
  // The null device cannot take a connection down.
  std::_Exit(0);
}
