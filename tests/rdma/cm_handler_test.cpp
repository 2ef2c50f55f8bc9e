// The CM handler of one real node, against a peer that the tests work by hand.
#include <algorithm>
#include <cstring>

#include "tests/rdma/raw_peer.hpp"

namespace librds::rdma {
namespace {

using Kind = Event::Kind;
using State = Attempt::State;
using Calls = std::vector<std::string>;

// The node `a`, with its CM calls recorded. Resolving waits for the test, if it says so.
struct CmBench {
  explicit CmBench(std::uint8_t tos = 0, bool by_hand = false) {
    a.options.tos = tos;
    EXPECT_TRUE(a.start().ok());
    a.host.faults.never_resolves = by_hand;
    a.host.trace = [this](const std::string& call) { calls.push_back(call); };
  }

  void send() {
    a.send_next(b);
    cluster.run_for(0s);
  }
  CmId& id() const { return *const_cast<CmId*>(a.attempt(b)->id()); }
  void inject(Kind kind, int status = 0, Bytes data = {}) {
    a.host.inject(id(), kind, status, data);
    cluster.run_for(0s);
  }
  Event request(std::uint16_t version = kVersion31) {
    return peer->request(a.address(), make_connect_data(b, a.address(), version, a.options.tos));
  }
  void bring_up() {
    peer->await_request();
    peer->accept(kVersion41);
    cluster.run_for(1ms);
    peer->send_map();
    ASSERT_TRUE(a.is_up(b));
  }
  std::string last_error() const { return std::string(a.connection(b)->last_error()); }

  Cluster cluster;
  Process& a = cluster.a;
  const Address b = cluster.b.address();
  std::optional<RawPeer> peer{std::in_place, cluster, cluster.b};
  Calls calls;
};

// Leaves an attempt in the state, and returns it. The TOS has to take a second id.
const Attempt& drive_to(CmBench& bench, State state) {
  if (state == State::kAccepting) {
    bench.request();
    bench.a.send_next(bench.b);
    return *bench.a.attempt(bench.b);
  }
  bench.send();
  const Attempt& attempt = *bench.a.attempt(bench.b);
  for (const Kind step : {Kind::kAddressResolved, Kind::kRouteResolved, Kind::kAddressResolved,
                          Kind::kRouteResolved}) {
    if (attempt.state() != state) bench.inject(step);
  }
  const bool comes_up = state == State::kEstablished || state == State::kDisconnecting;
  if (comes_up) bench.bring_up();
  if (state == State::kOverdue) bench.cluster.run_for(810ms);
  if (state == State::kDisconnecting) {
    bench.a.connection(bench.b)->drop("a test");
    bench.cluster.run_for(1ms);
  }
  return attempt;
}

// What becomes of an attempt: . nothing, > its next state, r a retry, x it ends.
// clang-format off
const std::map<Kind, std::string_view> kFates{
    //                        address, route, again, copy, request, accept, up, disconnecting, overdue
    {Kind::kAddressResolved, ">.>......"},
    {Kind::kAddressError,    "r.r......"},
    {Kind::kRouteResolved,   ".>.>....."},
    {Kind::kRouteError,      ".r.r....."},
    {Kind::kConnectRequest,  "........."},
    {Kind::kConnectResponse, "....x...x"},  // The fake knows that no reply has come.
    {Kind::kEstablished,     ".....>..."},
    {Kind::kRejected,        "xxxxxxxxx"},
    {Kind::kConnectError,    "xxxxxxx.."},
    {Kind::kUnreachable,     "xxxxxxx.."},
    {Kind::kDisconnected,    "xxxxxxxxx"},
    {Kind::kTimewaitExit,    ".......x."},
    {Kind::kAddressChange,   "xxxxxxx.."},
    {Kind::kDeviceRemoval,   "xxxxxxxxx"},
    {Kind::kOther,           "........."},
    {Kind::kQueuePairError,  "xxxxxxx.."},
    {Kind::kFirstData,       "....x>..."},
    {Kind::kTimeout,         "xxxxxx.xx"},
};
// clang-format on

class EveryEvent : public testing::TestWithParam<int> {};

TEST_P(EveryEvent, HasItsEffectAlsoTwiceAndTheConnectionRecovers) {
  const auto state = static_cast<State>(GetParam());
  ASSERT_EQ(kFates.size(), Event::kKinds);
  for (const auto& [kind, fates] : kFates) {
    SCOPED_TRACE(name_of(kind));
    CmBench bench(37, true);
    const Attempt& attempt = drive_to(bench, state);
    ASSERT_EQ(attempt.state(), state);
    const Attempt* current = bench.a.attempt(bench.b);

    bench.calls.clear();
    bench.a.host.inject(*const_cast<CmId*>(attempt.id()), kind);
    bench.a.transport->poll();
    char fate = bench.calls.empty() ? '.' : 'r';
    if (attempt.state() != state) fate = attempt.state() >= State::kDisconnecting ? 'x' : '>';
    EXPECT_EQ(fate, fates[GetParam()]);
    if (state >= State::kDisconnecting) {
      EXPECT_EQ(bench.a.attempt(bench.b), current) << "an old id's event reached the connection";
    } else {
      EXPECT_EQ(bench.a.connection(bench.b)->state() == Connection::State::kDown, fate == 'x');
    }
    if (attempt.id() != nullptr) bench.a.host.inject(*const_cast<CmId*>(attempt.id()), kind);
    bench.cluster.run_for(1ms);

    // The next life of the peer is a real one. A message sent to the hand-worked one is not resent.
    bench.peer->leave();
    bench.a.host.faults = {};
    bench.cluster.b.options.tos = 37;
    bench.cluster.start();
    if (state == State::kEstablished || state == State::kDisconnecting) {
      bench.cluster.b.expected[bench.a.address()] = 1;
    }
    ASSERT_TRUE(bench.cluster.run_until([&] {
      return bench.a.is_up(bench.b) &&
             bench.a.connection(bench.b)->history().kind == PeerKind::kLibrds;
    }));
    bench.a.send_next(bench.b);
    EXPECT_TRUE(bench.cluster.deliver_all());
  }
}

INSTANTIATE_TEST_SUITE_P(InEveryState, EveryEvent,
                         testing::Range(0, static_cast<int>(State::kClosed)));

TEST(CmHandler, SetsTheServiceTypeEvenForTosZeroAndNeedsOneId) {
  CmBench bench;
  bench.send();
  EXPECT_EQ(bench.peer->await_request(),
            make_connect_data(bench.a.address(), bench.b, kVersion41, 0));
  EXPECT_EQ(bench.calls, (Calls{"create_id", "resolve_address 10.0.0.2:18634", "set_service_type 0",
                                "resolve_route", "prepare", "connect 7"}));
}

TEST(CmHandler, TakesASecondIdForTheServiceLevel) {
  CmBench bench(37);
  bench.send();
  bench.bring_up();
  EXPECT_EQ(bench.calls,
            (Calls{"create_id", "resolve_address 10.0.0.2:18634", "set_service_type 37",
                   "resolve_route", "create_id", "resolve_address 10.0.0.2:18634",
                   "set_service_type 37", "copy_route 5", "prepare", "connect 7", "establish"}));
  EXPECT_EQ(bench.a.connection(bench.b)->link().info().service_level, 5);
  EXPECT_EQ(bench.a.host.resources.ids, 2);
}

TEST(CmHandler, KeepsTheFabricsServiceLevelAndDefaultTosIfAsked) {
  for (const std::uint8_t tos : {0, 37}) {
    CmBench bench(tos);
    bench.a.settings.ib_fabric_qos = true;
    bench.a.host.service_level = 3;
    ASSERT_TRUE(bench.a.start().ok());
    bench.send();
    bench.bring_up();
    EXPECT_EQ(bench.a.connection(bench.b)->link().info().service_level, 3);
    EXPECT_EQ(std::ranges::count(bench.calls, std::string(concat("set_service_type ", tos))),
              tos != 0 ? 1 : 0);
  }
}

TEST(CmHandler, RetriesEachStepTwiceOnTheSameId) {
  CmBench bench(0, true);
  bench.send();
  const CmId* id = &bench.id();
  for (const Kind kind : {Kind::kAddressError, Kind::kAddressError, Kind::kAddressResolved,
                          Kind::kRouteError, Kind::kRouteError}) {
    bench.inject(kind, -ETIMEDOUT);
    ASSERT_EQ(&bench.id(), id);
  }
  EXPECT_EQ(std::ranges::count(bench.calls, "resolve_address 10.0.0.2:18634"), 3);
  EXPECT_EQ(std::ranges::count(bench.calls, "resolve_route"), 3);
  bench.inject(Kind::kRouteError, -ETIMEDOUT);
  EXPECT_EQ(bench.last_error(), "cannot resolve a route to the peer: Connection timed out");
}

TEST(CmHandler, OnlySomeRejectsDowngrade) {
  struct Case {
    int reason;
    std::optional<std::int32_t> value;
    std::uint8_t tos;
    std::uint16_t next;
  };
  const Case cases[] = {{28, 1, 0, kVersion31},  {28, 0, 0, kVersion31},
                        {28, {}, 0, kVersion31}, {28, 1, 16, kVersion41},
                        {28, -1, 0, kVersion41}, {28, -95, 0, kVersion41},
                        {28, 2, 0, kVersion41},  {28, 0x04010020, 0, kVersion41},
                        {8, {}, 0, kVersion41},  {10, 1, 0, kVersion41},
                        {4, 0, 0, kVersion41}};
  for (const Case& each : cases) {
    SCOPED_TRACE(concat(each.reason, " with ", each.value.value_or(-999)));
    CmBench bench(each.tos);
    bench.send();
    bench.peer->await_request();
    const auto value = std::bit_cast<std::array<std::byte, 4>>(each.value.value_or(0));
    bench.inject(Kind::kRejected, each.reason, each.value ? Bytes(value) : Bytes());
    EXPECT_TRUE(bench.last_error().starts_with(concat("rejected with reason ", each.reason)));
    EXPECT_EQ(bench.peer->await_request().version, each.next);
  }
}

TEST(CmHandler, ADowngradeEndsWithTheNextEstablishedConnectionInEitherRole) {
  for (const bool is_passive : {false, true}) {
    CmBench bench;
    bench.send();
    bench.peer->await_request();
    bench.a.host.faults.never_resolves = is_passive;
    bench.inject(Kind::kRejected, kRejectConsumer);
    if (is_passive) {
      bench.request();
      bench.peer->establish();
    } else {
      EXPECT_EQ(bench.peer->await_request().version, kVersion31);
      bench.peer->accept(kVersion31);
    }
    bench.cluster.run_for(1ms);
    EXPECT_EQ(bench.a.connection(bench.b)->link().info().version, kVersion31);
    bench.a.host.faults = {};
    bench.a.connection(bench.b)->drop("a test");
    EXPECT_EQ(bench.peer->await_request().version, kVersion41);
  }
}

TEST(CmHandler, ARejectOnThePassiveSideDoesNotDowngrade) {
  for (const int reason : {kRejectTimeout, kRejectConsumer}) {
    CmBench bench;
    drive_to(bench, State::kAccepting);
    bench.inject(Kind::kRejected, reason);
    EXPECT_EQ(bench.peer->await_request().version, kVersion41);
  }
}

TEST(CmHandler, RefusesAReplyOlderThan31) {
  CmBench bench;
  bench.send();
  bench.peer->await_request();
  bench.peer->accept(0x0300);
  bench.peer->await_request();
  EXPECT_TRUE(bench.last_error().starts_with("the peer replied with version 3.0"));
}

TEST(CmHandler, AbandonsAHandshakeThatGetsNoAnswer) {
  for (const auto& [state, limit] :
       {std::pair{State::kRequesting, 800ms}, {State::kAccepting, 2s}}) {
    CmBench bench(37, true);
    drive_to(bench, state);
    bench.cluster.run_for(limit - 10ms);
    EXPECT_EQ(bench.a.counters().conn_reset, 0);
    bench.cluster.run_for(20ms);
    EXPECT_EQ(bench.a.counters().conn_reset, 1);
    EXPECT_TRUE(bench.last_error().ends_with(limit == 2s ? "within 2 s" : "within 0.8 s"));
  }
}

TEST(CmHandler, AsksForASilentNeighbourEverySecondUntilEachTryHasHadItsTime) {
  CmBench bench;
  const Address nobody = *Address::parse("10.0.0.99");
  bench.a.send_next(nobody);
  bench.cluster.run_for(14'990ms);
  EXPECT_EQ(bench.a.counters().conn_reset, 0);
  EXPECT_EQ(std::ranges::count(bench.calls, "resolve_address 10.0.0.99:18634"), 15);
  bench.cluster.run_for(20ms);
  EXPECT_EQ(bench.a.counters().conn_reset, 1);
}

TEST(CmHandler, AnUnansweredDisconnectIsCountedAndDelaysNothing) {
  CmBench bench;
  bench.send();
  bench.bring_up();
  // Neither the request nor the end of the old id at the peer gets through.
  bench.cluster.b.host.faults.ignores_disconnects = true;
  bench.a.host.faults.ignores_disconnects = true;
  const Time dropped = bench.cluster.network.now();
  bench.a.connection(bench.b)->drop("a test");
  bench.bring_up();
  EXPECT_LT(bench.cluster.network.now() - dropped, 10ms);
  EXPECT_EQ(bench.a.host.resources.ids, 3);

  bench.cluster.run_for(80s);
  EXPECT_EQ(bench.a.counters().ib_disconnect_timeout, 1);
  EXPECT_TRUE(bench.a.has_logged("our disconnect request went unanswered"));
  EXPECT_EQ(bench.a.host.resources.ids, 2);
  EXPECT_EQ(bench.a.connection(bench.b)->reconnects(), 1);
}

TEST(CmHandler, RejectsAnUnknownVersionBeforeMakingAConnection) {
  CmBench bench;
  const Event answer = bench.request(0x0500);
  EXPECT_EQ(answer.status, kRejectConsumer);
  EXPECT_TRUE(suggests_older_version(answer.private_data()));
  EXPECT_EQ(bench.a.connection(bench.b), nullptr);
}

TEST(CmHandler, RejectsARequestThatClaimsOtherAddresses) {
  CmBench bench;
  const Address other = *Address::parse("10.0.0.9");
  for (const ConnectData& claim : {make_connect_data(other, bench.a.address(), kVersion41, 0),
                                   make_connect_data(bench.b, other, kVersion41, 0)}) {
    EXPECT_EQ(bench.peer->request(bench.a.address(), claim).kind, Kind::kRejected);
  }
  EXPECT_TRUE(bench.a.context->find_node(bench.a.address())->connections().empty());
  EXPECT_TRUE(bench.a.has_logged("claims to be from 10.0.0.9"));
}

TEST(CmHandler, AcceptsARequestWithoutDataAt40) {
  CmBench bench;
  const Event answer = bench.peer->request(bench.a.address(), {});
  EXPECT_EQ(decode_connect_data(answer.private_data(), true).version, kVersion40);
}

TEST(CmHandler, RefusesAPeerOutsideTheAllowListWithoutAQueuePair) {
  CmBench bench;
  bench.a.settings.allow = {*AddressRange::parse("192.168.0.0/16")};
  ASSERT_TRUE(bench.a.start().ok());
  const Event answer = bench.request();
  EXPECT_EQ(decode_reject_value(answer.private_data()), -1);
  EXPECT_EQ(bench.a.host.resources.queue_pairs, 0);
}

TEST(CmHandler, DataEstablishesAConnectionWhoseConfirmationWasLost) {
  CmBench bench;
  bench.request();
  bench.cluster.b.host.faults.cm_loss_chance = 1;
  bench.peer->establish();
  bench.peer->send_map();
  bench.cluster.run_for(5s);
  EXPECT_TRUE(bench.a.is_up(bench.b));
  EXPECT_EQ(bench.calls.back(), "notify_established");
  EXPECT_EQ(bench.a.counters().conn_reset, 0);
}

TEST(CmHandler, ARequestReplacesAWorkingConnectionOnlyOnceItIsEstablished) {
  CmBench bench;
  bench.send();
  bench.bring_up();
  bench.peer->send({.ack = UINT64_MAX});
  bench.cluster.b.host.faults.cm_loss_chance = 1;
  bench.peer->hang_up();
  bench.cluster.b.host.faults = {};

  EXPECT_EQ(bench.request().kind, Kind::kConnectResponse);
  bench.cluster.run_for(3s);
  EXPECT_TRUE(bench.a.is_up(bench.b));
  EXPECT_EQ(bench.a.counters().conn_reset, 0);

  bench.peer->hang_up();
  EXPECT_EQ(bench.request().kind, Kind::kConnectResponse);
  bench.peer->establish();
  bench.peer->send_map();
  EXPECT_TRUE(bench.a.is_up(bench.b));
  EXPECT_EQ(bench.a.counters().ib_listen_closed_stale, 1);
  EXPECT_EQ(bench.a.counters().conn_established, 2);
}

}  // namespace
}  // namespace librds::rdma
