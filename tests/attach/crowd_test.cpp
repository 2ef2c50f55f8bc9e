// What RDS is for: many processes on two addresses, all talking over one connection.
#include <list>
#include <random>
#include <thread>

#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

constexpr int kMembers = 2 * 64;
constexpr int kMessagesPerPair = 4;
constexpr int kLeastVictims = 30;
constexpr int kVictim = -1;

std::string numbered(int sender, int number) {
  return concat(sender, " ", number, " ", std::string((number * 397 + sender + 1) % 1500, 'm'));
}

class Crowd : public Processes {
 protected:
  Endpoint place_of(int member) const {
    return {member % 2 == 0 ? a_ : b_, static_cast<std::uint16_t>(4000 + member / 2)};
  }

  void take_part(int own, const Line& test) const {
    const TestSocket socket(place_of(own));
    test.tell();
    test.hear();
    std::vector<int> next(kMembers);
    int received = 0;
    const auto read_all = [&] {
      for (std::string text; (text = socket.receive(MSG_DONTWAIT)) != failed(EAGAIN);) {
        int sender = 0;
        int number = 0;
        std::istringstream(text) >> sender >> number;
        if (text != numbered(sender, number)) throw std::runtime_error("damaged: " + text);
        if (sender == kVictim) continue;
        if (number != next.at(sender)++) throw std::runtime_error("out of order: " + text);
        if (++received == kMembers * kMessagesPerPair) test.tell();
      }
    };

    for (int sent = 0; sent < kMembers * kMessagesPerPair;) {
      const int code = socket.send(place_of((own + sent) % kMembers),
                                   numbered(own, sent / kMembers), MSG_DONTWAIT);
      if (code == 0) {
        ++sent;
        continue;
      }
      ASSERT_TRUE(code == EAGAIN || code == ENOBUFS) << failed(code);
      // The end of congestion shows as POLLIN.
      pollfd state{socket.fd(), static_cast<short>(code == EAGAIN ? POLLIN | POLLOUT : POLLIN), 0};
      ASSERT_EQ(rds_poll(&state, 1, kPatienceMs), 1);
      // Reading forgets that congestion has ended, so a send has to follow it.
      read_all();
    }
    std::array<pollfd, 2> fds{{{socket.fd(), POLLIN, 0}, {test.descriptor(), POLLIN, 0}}};
    while (fds[1].revents == 0 && rds_poll(fds.data(), fds.size(), kPatienceMs) > 0) read_all();
    EXPECT_EQ(received, kMembers * kMessagesPerPair);
  }

  void start_and_kill_victim(std::mt19937& random) const {
    const unsigned seed = random();
    Process victim([&](const Line& test) {
      test.tell();
      const TestSocket socket(place_of(kMembers + static_cast<int>(seed % 2)));
      for (int i = 0; i < 100'000; ++i) {
        const int member = static_cast<int>((seed + i) % (kMembers + 2));
        socket.send(place_of(member), numbered(kVictim, i), MSG_DONTWAIT);
        socket.receive(MSG_DONTWAIT);
      }
    });
    victim.hear();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    victim.kill();
  }
};

TEST_F(Crowd, TalksAllToAllExactlyOnceWhileOtherClientsAreKilled) {
  HostProcess host_a(a_);
  HostProcess host_b(b_);
  std::list<Process> members;
  for (int own = 0; own < kMembers; ++own) {
    members.emplace_back([&](const Line& test) { take_part(own, test); }).hear();
  }
  std::vector<pollfd> reports;
  for (const Process& member : members) {
    member.tell();
    reports.push_back({member.descriptor(), POLLIN, 0});
  }
  std::mt19937 random(1);
  for (int victims = 0; victims < 3000; ++victims) {
    if (victims >= kLeastVictims && ::poll(reports.data(), kMembers, 0) == kMembers) break;
    start_and_kill_victim(random);
  }
  for (const Process& member : members) member.hear();

  EXPECT_GT(counter("attach_accepted"), kMembers);
  EXPECT_EQ(counter("attach_bad_client"), 0);
  const std::vector<rds_info_link> links = tcp_links();
  EXPECT_EQ(links.size(), 2) << "the connection has two ends";
  for (const rds_info_link& link : links) EXPECT_EQ(link.state, RDS_LINK_UP);
  for (const Process& member : members) member.tell();
  for (Process& member : members) EXPECT_TRUE(member.succeeds());
  EXPECT_TRUE(host_a.ends_well());
  EXPECT_TRUE(host_b.ends_well());
}

}  // namespace
}  // namespace librds::testing
