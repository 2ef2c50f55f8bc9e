// The public headers stand alone, and are clean under strict warnings. This file also pins the
// lines that have to compile, and those that must not.
#include <rds/rds.hpp>

#include <rds/testing.h>

#include <functional>
#include <unordered_map>

using namespace std::chrono_literals;

template std::vector<rds_info_link> rds::info(int option);

std::string encode(int number);

struct Serialized {
  operator rds::Bytes() const;
};

struct View {
  const char* data() const;
  std::size_t size() const;
};

struct ImmovableView : View {
  ImmovableView();
  ImmovableView(ImmovableView&&) = delete;
};

// A new overload must not make any of these ambiguous.
void lines_of_version_0_1(rds::Socket& socket, const rds::Address& to, rds::Cookie cookie,
                          std::string& text, std::error_code& error) {
  socket.send(to, "literal", {.wait = false});
  socket.send(to, text, {.operation = rds::Read{cookie, text}, .token = 1});
  socket.send(to, "", {.operation = rds::Write{cookie, text}});
  socket.send(to, "", {.operation = rds::Write{cookie, "literal", 8}});
  socket.send(to, "", {.operation = rds::Write{cookie, std::span(text).first(1)}});
  socket.send(to, "", {.operation = rds::Write{cookie, Serialized()}});
  socket.send(to, {});
  socket.send(to, {text});
  socket.send(to, {"literal"}, {});
  socket.send({}, text, {}, error);
  socket.send(to, Serialized());
  socket.send({"10.0.0.1", 4000}, std::vector<std::array<int, 3>>(2));
  socket.send(to, std::vector<void*>{&text});
  socket.receive({.peek = true});
  socket.receive({true, false});
  socket.receive({}, error);
  socket.receive(text, {});
  socket.receive({text}, {}, error);
  socket.set_linger({});
  socket.set_linger(1min);
  socket = rds::Socket({"10.0.0.1", 0}, rds::Transport::kTcp);

  rds::Outgoing batch[] = {{to, "literal"}, {.to = to, .data = text}, {to, {}}, {to, Serialized()}};
  auto& [destination, data] = batch[0];
  data = rds::Bytes(text);
  data = "literal";
  data.size = 1;
  socket.send(destination, data);
  socket.send_many(batch);

  batch[1] = {to, ImmovableView()};
  socket.send(to, "", {.operation = rds::Write{cookie, View()}});
  auto [pointer, size] = batch[0].data;
  const auto& [same_pointer, same_size] = batch[0].data;
  rds::ReceiveOptions options;
  auto& [peek, wait] = options;
  const auto [same_peek, same_wait] = options;
  peek = pointer == same_pointer && same_peek;
  wait = size == same_size && same_wait;
  socket.connect(rds::Address({"10.0.0.1", 4000}));
  std::mem_fn (&rds::Socket::wait_writable)(socket, 1ms);
  std::mem_fn (&rds::Socket::set_linger)(socket, 1s);
}

void natural_lines(rds::Socket& socket, const rds::Address& to, std::string& text,
                   std::error_code& error) {
  const std::uint32_t header = 1;
  socket.send(to, {text.data(), text.size()});
  socket.send(to, {&header, static_cast<int>(text.size())}, error);
  socket.send(to, {{&header, sizeof header}, text, encode(1), "literal"});
  socket.send(to, {"two", "literals"}, {.wait = false}, error);
  socket.send(to, std::vector<iovec>(2), error);
  socket.send(to, std::array<std::string_view, 2>());
  socket.send(to, "x", error);
  socket.send("x", error);
  socket.send_many(std::vector<rds::Outgoing>{{to, encode(1)}, {to, {text.data(), 1}}});
  socket.receive(error);
  socket.receive(text, error);
  socket.receive({.timeout = 300ms});
  socket.receive(text, {.peek = true, .timeout = 1s}, error);
  socket.set_linger(100ms);
  socket.set_linger(0.5s);
  socket.cancel(to, error);
  socket.wait_writable_to(to, 1s);
  socket = rds::Socket({"10.0.0.1", 4000}, error);
  socket = rds::Socket({"10.0.0.1", 0}, {.first_port = 50'000}, error);
  socket = rds::Socket::towards(rds::Address::resolve("localhost:4000"));
  std::unordered_map<rds::Address, int> by_address{{rds::Address("10.0.0.1:4000"), 1}};
  rds::set_setting("RDS_LOG", "info");
  rds::set_log_callback(nullptr);
}

// Filling a temporary would lose the bytes, and a bare pointer has no size.
static_assert(!std::is_convertible_v<std::string, rds::Buffer>);
static_assert(!std::is_convertible_v<const std::string&, rds::Buffer>);
static_assert(!std::is_convertible_v<const char*, rds::Bytes>);
static_assert(!std::is_convertible_v<std::vector<std::string>&, rds::Bytes>);
static_assert(!std::is_copy_constructible_v<rds::Socket>);
static_assert(!std::is_copy_constructible_v<rds::Region>);

template <typename Data>
concept CanSend = requires(rds::Socket socket, Data& data) {
  socket.send(socket.peer(), data);
};
template <typename Data>
concept CanBatch = requires(Data& data) {
  rds::Outgoing{{}, data};
};
template <typename Data>
concept CanFill = requires(rds::Socket socket, Data& data) {
  socket.receive(data);
};
template <typename Data>
concept CanWrite = requires {
  rds::Write{{}, std::declval<Data>()};
};

// A range of parts is gathered by send, and is never taken for the pointers that it consists of.
template <typename Parts>
constexpr bool kIsOnlyGathered = CanSend<Parts> && !CanBatch<Parts> && !CanFill<Parts> &&
                                 !CanWrite<Parts&> && !std::is_convertible_v<Parts&, rds::Bytes>;
static_assert(CanSend<std::string> && CanBatch<std::string> && CanFill<std::string>);
static_assert(kIsOnlyGathered<std::vector<iovec>>);
static_assert(kIsOnlyGathered<std::string_view[2]>);
static_assert(kIsOnlyGathered<std::vector<std::span<const int>>>);
static_assert(kIsOnlyGathered<std::span<const rds::Bytes>>);
static_assert(kIsOnlyGathered<std::vector<rds::Buffer>>);
static_assert(!CanSend<std::vector<const char*>>);
static_assert(!CanSend<std::vector<rds::Outgoing>>);

template <typename Host>
concept CanDoubleBraces = requires(Host host) {
  rds::Address{{host, 4000}};
};
template <typename Host>
concept CanResolveBraces = requires(Host host) {
  rds::Address::resolve({host, 4000});
};

// A host and a port in braces must not pass for a string of 4000 characters.
static_assert(!CanDoubleBraces<const char*> && !CanResolveBraces<const char*>);

template <typename Pointer>
concept CanSendFrom = requires(rds::Socket socket, Pointer start) {
  socket.send(socket.peer(), {start, 2});
};
template <typename Pointer>
concept CanBatchFrom = requires(Pointer start) {
  rds::Outgoing{{}, {start, 2}};
};
template <typename Pointer>
concept CanWriteFrom = requires(Pointer start) {
  rds::Write{{}, {start, 2}};
};
template <typename Pointer>
constexpr int kUsesOf = CanSendFrom<Pointer> + CanBatchFrom<Pointer> + CanWriteFrom<Pointer>;

// A pointer to parts and their count must not pass for a pointer to bytes and a size.
static_assert(kUsesOf<void*> == 3 && kUsesOf<const int*> == 3 && kUsesOf<char (&)[2]> == 3);
static_assert(kUsesOf<std::nullptr_t> == 3);
static_assert(kUsesOf<iovec*> == 0 && kUsesOf<const iovec*> == 0 && kUsesOf<rds::Bytes*> == 0);
static_assert(kUsesOf<std::string_view (&)[2]> == 0 && kUsesOf<std::string*> == 0);
static_assert(kUsesOf<const char**> == 0);

// The device reads a Write's memory after the call, when a temporary has gone.
static_assert(CanWrite<std::string&> && CanWrite<std::string_view> && CanWrite<rds::Buffer>);
static_assert(!CanWrite<std::string> && !CanWrite<std::array<int, 2>>);
static_assert(!CanWrite<const std::array<int, 2>> && !CanWrite<std::array<const int, 2>>);
