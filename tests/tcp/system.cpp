#include "tests/tcp/system.hpp"

#include <linux/io_uring.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

namespace librds::tcp {
namespace {

constexpr timeval kPatience{60, 0};
const pid_t kTestProcess = ::getpid();

void check_rds(long result) {
  if (result < 0) throw std::runtime_error(rds_last_error());
}

int check_system(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

template <typename Record>
std::vector<Record> read_records(int fd, int option) {
  std::vector<Record> records(256);
  socklen_t length = records.size() * sizeof(Record);
  check_rds(rds_getsockopt(fd, SOL_RDS, option, records.data(), &length));
  records.resize(length / sizeof(Record));
  return records;
}

bool enter_network_namespace() {
  if (::unshare(CLONE_NEWNET) != 0) {
    const uid_t user = ::getuid();
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
    std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
  }
  ifreq loopback{.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  const int fd = ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool is_up = ::ioctl(fd, SIOCSIFFLAGS, &loopback) == 0;
  ::close(fd);
  return is_up;
}

// OpenSSL asks this for the shared key, and for a name to send with it.
unsigned give_key(void* /*ssl*/, const char* /*hint*/, char* name, unsigned name_room,
                  unsigned char* key, unsigned key_room) {
  std::snprintf(name, name_room, "mock");
  std::string digits;
  std::ifstream(std::getenv("RDS_TLS_PSK_FILE")) >> digits;
  std::size_t size = 0;
  call_openssl<int>("OPENSSL_hexstr2buf_ex", key, std::size_t{key_room}, &size, digits.c_str(),
                    '\0');
  return size;
}

}  // namespace

bool is_over_tls() { return std::getenv("RDS_TLS_PSK_FILE") != nullptr; }

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kPatience.tv_sec);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(500us);
  }
  return true;
}

Child::Child(const std::function<void()>& body) {
  std::fflush(nullptr);
  pid_ = check_system(::fork());
  if (pid_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  // A failed test need not linger.
  std::fflush(nullptr);
  if (testing::Test::HasFailure()) ::_exit(1);
  std::exit(0);
}

Child::~Child() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  (void)succeeds();
}

bool Child::succeeds() {
  int status = -1;
  ::waitpid(std::exchange(pid_, -1), &status, 0);
  return status == 0;
}

bool Child::has_failed() const {
  siginfo_t ended{};
  ::waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT);
  return ended.si_pid != 0 && ended.si_status != 0;
}

void Child::stop() const {
  ::kill(pid_, SIGSTOP);
  siginfo_t stopped{};
  ::waitid(P_PID, pid_, &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

SharedCount::SharedCount()
    : count_(new (::mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0)) std::atomic<int>) {}

bool SharedCount::reaches(int value) const {
  return eventually([&] { return get() >= value; });
}

RdsSocket::RdsSocket(const rds::Address& local, int receive_buffer)
    : fd_(rds_socket(AF_RDS, SOCK_SEQPACKET, 0)), buffer_(rds::kMaxMessage + 1) {
  check_rds(fd_);
  const int send_buffer = 4 << 20;
  check_rds(rds_setsockopt(fd_, SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof(int)));
  check_rds(rds_setsockopt(fd_, SOL_SOCKET, SO_RCVBUF, &receive_buffer, sizeof(int)));
  check_rds(rds_setsockopt(fd_, SOL_SOCKET, SO_SNDTIMEO, &kPatience, sizeof kPatience));
  check_rds(rds_setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience));
  const rds_peer_address name = local.native();
  check_rds(rds_bind(fd_, &name.any, local.native_size()));
}

int RdsSocket::try_send(const rds::Address& to, std::string_view text, int flags) const {
  const rds_peer_address name = to.native();
  return rds_sendto(fd_, text.data(), text.size(), flags, &name.any, to.native_size()) < 0 ? errno
                                                                                           : 0;
}

void RdsSocket::send(const rds::Address& to, std::string_view text) const {
  check_rds(-try_send(to, text, 0));
}

std::string RdsSocket::receive(int flags) {
  const ssize_t size = rds_recv(fd_, buffer_.data(), buffer_.size(), flags);
  check_rds(size);
  return {buffer_.data(), static_cast<std::size_t>(size)};
}

bool RdsSocket::has_input() const {
  return rds_recv(fd_, nullptr, 0, MSG_PEEK | MSG_DONTWAIT) >= 0;
}

std::uint64_t RdsSocket::counter(std::string_view name) const {
  for (const auto& counter : read_records<rds_info_counter>(fd_, RDS_INFO_COUNTERS)) {
    if (name == reinterpret_cast<const char*>(counter.name)) return counter.value;
  }
  throw std::runtime_error("no such counter");
}

rds_info_node RdsSocket::node() const {
  return read_records<rds_info_node>(fd_, RDS_INFO_NODES).at(0);
}

rds_info_link RdsSocket::link(const rds::Address& peer) const {
  for (const auto& link : read_records<rds_info_link>(fd_, RDS_INFO_LINKS)) {
    if (rds::Address(link.remote) == peer.with_port(0)) return link;
  }
  return {};
}

TcpSocket::TcpSocket(int fd) : fd_(check_system(fd)) {
  const int on = 1;
  ::setsockopt(fd_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
  ::setsockopt(fd_, SOL_SOCKET, SO_SNDTIMEO, &kPatience, sizeof kPatience);
}

TcpSocket& TcpSocket::operator=(TcpSocket&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(ssl_, other.ssl_);
  std::swap(pending_, other.pending_);
  return *this;
}

// NOLINTNEXTLINE(*-exception-escape): OpenSSL has been found, or there would be no session.
TcpSocket::~TcpSocket() {
  if (ssl_ != nullptr) call_openssl("SSL_free", ssl_);
  if (fd_ >= 0) ::close(fd_);
}

TcpSocket TcpSocket::listen(const rds::Address& local) {
  TcpSocket socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const rds_peer_address name = local.native();
  check_system(::bind(socket.fd_, &name.any, local.native_size()));
  check_system(::listen(socket.fd_, SOMAXCONN));
  return socket;
}

TcpSocket TcpSocket::connect(const rds::Address& from, const rds::Address& to) {
  TcpSocket socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const rds_peer_address local = from.with_port(0).native();
  const rds_peer_address remote = to.native();
  check_system(::bind(socket.fd_, &local.any, from.native_size()));
  if (::connect(socket.fd_, &remote.any, to.native_size()) != 0 && errno == ECONNREFUSED) return {};
  return socket;
}

TcpSocket TcpSocket::accept() const {
  return TcpSocket(::accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC));
}

void TcpSocket::act_as_member() {
  if (!is_over_tls()) return;
  void* context = call_openssl<void*>("SSL_CTX_new", call_openssl<void*>("TLS_method"));
  ssl_ = call_openssl<void*>("SSL_new", context);
  call_openssl("SSL_CTX_free", context);
  call_openssl<int>("SSL_set_ciphersuites", ssl_, "TLS_AES_128_GCM_SHA256");
  call_openssl("SSL_set_psk_client_callback", ssl_, give_key);
  call_openssl<int>("SSL_set_fd", ssl_, fd_);
  if (call_openssl<int>("SSL_connect", ssl_) != 1) throw std::runtime_error("TLS was refused");
}

bool TcpSocket::write(std::string_view bytes) const {
  if (ssl_ != nullptr) {
    return call_openssl<int>("SSL_write", ssl_, bytes.data(), static_cast<int>(bytes.size())) > 0;
  }
  return ::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

std::string TcpSocket::read_some() const {
  std::array<char, 64 << 10> bytes;
  errno = 0;
  const ssize_t size = ssl_ != nullptr ? call_openssl<int>("SSL_read", ssl_, bytes.data(),
                                                           static_cast<int>(bytes.size()))
                                       : ::recv(fd_, bytes.data(), bytes.size(), 0);
  if (size < 0 && errno == EAGAIN) throw std::runtime_error("a stream neither speaks nor ends");
  return {bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::optional<TestFrame> TcpSocket::read_frame() {
  while (true) {
    if (std::optional<TestFrame> frame = take_frame(pending_)) return frame;
    const std::string more = read_some();
    if (more.empty()) return std::nullopt;
    pending_ += more;
  }
}

void TcpSocket::read_to_end() const {
  while (!read_some().empty()) {
  }
}

void TcpSocket::reset() {
  const linger at_once{1, 0};
  ::setsockopt(fd_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  *this = {};
}

std::size_t Exchange::mixed_size(int number) {
  if (number % 2000 == 7) return rds::kMaxMessage;
  if (number % 200 == 3) return 8193 + number % 100'000;
  constexpr std::array<std::size_t, 6> kEdges{0, 1, 2048, 2049, 4096, 8192};
  return number % 8 == 1 ? kEdges[number / 8 % kEdges.size()] : 8 + number % 300;
}

void Exchange::run(RdsSocket& socket, const rds::Address& peer) const {
  std::future<void> sender = std::async(std::launch::async, [&] {
    int number = 0;
    for (; number < count || goes_on(); ++number) {
      before_send(number);
      socket.send(peer, payload_of(number, size_of(number)));
    }
    socket.send(peer, "in all " + std::to_string(number));
  });
  for (int number = 0;; ++number) {
    const std::string message = socket.receive();
    if (message == "in all " + std::to_string(number)) break;
    ASSERT_TRUE(message == payload_of(number, size_of(number)))
        << "in place of message " << number << " came " << message.size() << " bytes that begin \""
        << message.substr(0, 12) << '"';
    after_receive(number);
  }
  sender.get();
}

void TcpSystem::SetUp() {
  io_uring_params parameters{};
  const bool has_ring =
      Child([&] { ::_exit(::syscall(SYS_io_uring_setup, 1, &parameters) < 0); }).succeeds();
  if (GetParam() == std::string_view("uring") && !(has_ring && RDS_BUILT_WITH_URING)) {
    GTEST_SKIP() << "io_uring is refused here, or librds was built without liburing";
  }
  set("RDS_IO", GetParam());
  set("RDS_TCP_PORT", std::to_string(listener(1).port()));
  set("RDS_LINGER_MS", "60000");
}

void TcpSystem::TearDown() {
  for (const char* variable : variables_) ::unsetenv(variable);
}

void TcpSystem::set(const char* variable, const std::string& value) {
  variables_.push_back(variable);
  ::setenv(variable, value.c_str(), 1);
}

rds::Address TcpSystem::host(int number, std::uint16_t port) {
  const int block = 256 + kTestProcess % (254 * 256);
  return {"127." + std::to_string(block / 256) + "." + std::to_string(block % 256) + "." +
              std::to_string(100 + number),
          port};
}

rds::Address TcpSystem::listener(int number) { return host(number, 17000 + kTestProcess % 997); }

void TcpSystem::run_pair(const Side& side, const std::function<void()>& meanwhile) {
  SharedCount bound;
  SharedCount done;
  const auto run = [&](int index) {
    RdsSocket socket(pair_[index]);
    bound.add();
    ASSERT_TRUE(bound.reaches(2));
    side(socket, pair_[1 - index]);
    done.add();
    // The peer may need this node for as long as it runs.
    EXPECT_TRUE(HasFailure() || done.reaches(2));
  };
  Child smaller([&] { run(0); });
  Child larger([&] { run(1); });
  meanwhile();
  // After a failure the other would only wait in vain.
  const auto has_failed = [&] {
    return HasFailure() || smaller.has_failed() || larger.has_failed();
  };
  while (done.get() < 2 && !has_failed()) std::this_thread::sleep_for(1ms);
  ASSERT_FALSE(has_failed());
  EXPECT_TRUE(smaller.succeeds());
  EXPECT_TRUE(larger.succeeds());
}

void TcpSystem::run_isolated(const std::function<void()>& body) {
  SharedCount entered;
  Child isolated([&] {
    if (!enter_network_namespace()) return;
    entered.add();
    body();
  });
  EXPECT_TRUE(isolated.succeeds());
  if (entered.get() == 0) GTEST_SKIP() << "this user cannot make a network namespace";
}

}  // namespace librds::tcp
