#include "tests/attach/processes.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "rds/api/library.hpp"

namespace librds::testing {
namespace {

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

template <typename Record>
std::vector<Record> records(int option) {
  std::vector<Record> found(1024);
  socklen_t size = found.size() * sizeof(Record);
  require(rds_getsockopt(TestSocket().fd(), SOL_RDS, option, found.data(), &size) > 0,
          "cannot read the records");
  found.resize(size / sizeof(Record));
  return found;
}

// If this process noticed a host's end only after a fork, the child would start its library at
// once, perhaps before the test has given it its own settings.
void notice_lost_hosts() {
  const std::lock_guard lock(Library::mutex());
  if (Library* library = Library::current()) library->lane().step();
}

}  // namespace

void Line::tell(std::int64_t value) const { ::send(fd_, &value, sizeof value, MSG_NOSIGNAL); }

std::int64_t Line::hear() const {
  pollfd state{fd_, POLLIN, 0};
  std::int64_t value = 0;
  require(::poll(&state, 1, kPatienceMs) == 1, "the other process is silent");
  require(::recv(fd_, &value, sizeof value, 0) == sizeof value, "the other process has gone");
  return value;
}

Process::Process(const std::function<void(const Line&)>& body) : Line(-1) {
  std::array<int, 2> ends{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "no socket pair");
  std::fflush(nullptr);
  notice_lost_hosts();
  pid_ = ::fork();
  require(pid_ >= 0, "cannot fork");
  fd_ = ends[pid_ == 0 ? 0 : 1];
  ::close(ends[pid_ == 0 ? 1 : 0]);
  if (pid_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(*this);
  } catch (const std::exception& failure) {
    ADD_FAILURE() << failure.what();
  }
  std::exit(::testing::Test::HasFailure() ? 1 : 0);
}

Process::~Process() {
  kill();
  ::close(fd_);
}

void Process::kill() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  wait_status();
}

void Process::stop() const {
  ::kill(pid_, SIGSTOP);
  ::waitpid(pid_, nullptr, WUNTRACED);
}

void Process::resume() const { ::kill(pid_, SIGCONT); }

int Process::wait_status() {
  int status = -1;
  if (pid_ > 0) ::waitpid(std::exchange(pid_, -1), &status, 0);
  return status;
}

HostProcess::HostProcess(const Address& address, const std::function<void()>& prepare)
    : Process([&](const Line& test) {
        set_setting("RDS_HOST", "only");
        prepare();
        TestSocket({address, 0}).close();
        test.tell();
        pollfd state{test.descriptor(), POLLIN, 0};
        ::poll(&state, 1, -1);
      }) {
  hear();
}

bool HostProcess::ends_well() {
  tell();
  return succeeds();
}

TestSocket::TestSocket() : fd_(rds_socket(AF_RDS, SOCK_SEQPACKET, 0)) {
  require(fd_ >= 0, rds_last_error());
  const timeval patience{kPatienceMs / 1000, 0};
  for (const int name : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    rds_setsockopt(fd_, SOL_SOCKET, name, &patience, sizeof patience);
  }
}

TestSocket::TestSocket(const Endpoint& local) : TestSocket() {
  if (bind(local) != 0) throw std::runtime_error(rds_last_error());
}

void TestSocket::close() {
  if (fd_ >= 0) rds_close(std::exchange(fd_, -1));
}

int TestSocket::bind(const Endpoint& local) const {
  const SocketAddress name = local.to_sockaddr();
  return rds_bind(fd_, &name.any, name.length) == 0 ? 0 : errno;
}

int TestSocket::send(const Endpoint& to, std::string_view text, int flags) const {
  const SocketAddress name = to.to_sockaddr();
  return rds_sendto(fd_, text.data(), text.size(), flags, &name.any, name.length) >= 0 ? 0 : errno;
}

int TestSocket::set(int name, int value) const {
  return rds_setsockopt(fd_, SOL_SOCKET, name, &value, sizeof value) == 0 ? 0 : errno;
}

std::string TestSocket::receive(int flags) const {
  static thread_local std::vector<char> text(1 << 20);
  const ssize_t size = rds_recv(fd_, text.data(), text.size(), flags);
  return size < 0 ? failed(errno) : std::string(text.data(), size);
}

int TestSocket::congest(const Endpoint& to, std::string_view text) const {
  for (int sent = 0; sent < 100'000;) {
    const int code = send(to, text, MSG_DONTWAIT);
    if (code == ENOBUFS) return sent;
    pollfd state{fd_, POLLOUT, 0};
    require(code == 0 || (code == EAGAIN && rds_poll(&state, 1, kPatienceMs) == 1), "cannot send");
    sent += code == 0 ? 1 : 0;
  }
  throw std::runtime_error("the port never became congested");
}

std::string failed(int code) { return concat("failed: ", errno_text(code)); }

::testing::AssertionResult reaches(const TestSocket& from, const TestSocket& to) {
  SocketAddress name;
  rds_getsockname(to.fd(), &name.any, &name.length);
  const int code = from.send(Endpoint::from(&name.any, name.length).value_or(Endpoint()), "hello");
  const std::string got = code == 0 ? to.receive() : failed(code);
  return ::testing::AssertionResult(got == "hello") << got;
}

::testing::AssertionResult last_error_has(std::string_view words) {
  const std::string text = rds_last_error();
  return ::testing::AssertionResult(text.find(words) != std::string::npos) << text;
}

bool eventually(const std::function<bool()>& condition) {
  for (int waited_ms = 0; waited_ms < kPatienceMs; waited_ms += 10) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

void set_setting(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

std::vector<rds_info_node> nodes() { return records<rds_info_node>(RDS_INFO_NODES); }

std::vector<rds_info_link> tcp_links() {
  std::vector<rds_info_link> links = records<rds_info_link>(RDS_INFO_LINKS);
  std::erase_if(links, [](const rds_info_link& link) { return link.transport != RDS_TRANS_TCP; });
  return links;
}

std::uint64_t counter(std::string_view name) {
  for (const rds_info_counter& entry : records<rds_info_counter>(RDS_INFO_COUNTERS)) {
    if (reinterpret_cast<const char*>(entry.name) == name) return entry.value;
  }
  throw std::runtime_error("no such counter");
}

Processes::Processes() : tcp_port_(10000 + ::getpid() % 9000) {
  set_setting("RDS_TCP_PORT", std::to_string(tcp_port_));
  set_setting("RDS_STARTUP_HOLD_MS", "0");
  set_setting("RDS_LINGER_MS", "1000");
  set_setting("RDS_TRANSPORT", "auto");
  set_setting("RDS_HOST", "auto");
}

Processes::~Processes() {
  const std::lock_guard lock(Library::mutex());
  Library::reset();
}

Address Processes::address(int number) {
  const std::uint32_t subnet = 256 + ::getpid() % 65000;
  return Address::from(in_addr{htonl(127U << 24 | subnet << 8 | number)});
}

}  // namespace librds::testing
