#include "apps/rds-stress/control.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>

#include "apps/common/failure.hpp"
#include "apps/rds-stress/options_block.hpp"

namespace librds::tools::stress {
namespace {

// The time limit for each step of the set-up. One step may start thousands of tasks.
constexpr timeval kPatience{.tv_sec = 120};
// In place of the start signal, this tells Oracle's active side to send its JSON.
constexpr std::byte kSendJson{97};
constexpr std::uint32_t kMaxJsonSize = 64 << 10;

void set_flag(const Descriptor& socket, int level, int name, int value) {
  if (setsockopt(socket.get(), level, name, &value, sizeof value) != 0) {
    fail_system_call("cannot set up the control connection");
  }
}

Descriptor bound_socket(const Endpoint& local) {
  Descriptor socket(::socket(local.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) fail_system_call("cannot open the control connection");
  set_flag(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (local.is_ipv6()) set_flag(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.get(), local.data(), local.size()) == 0) return socket;
  const int error = errno;
  if (error == EADDRNOTAVAIL) {
    throw Failure(fmt::format("-r {} is not an address of this machine", local.host()));
  }
  throw Failure(fmt::format("cannot bind TCP port {} of {}: {}; choose another with -p",
                            local.port(), local.host(), std::generic_category().message(error)));
}

Endpoint every_address() {
  const bool has_ipv6 = static_cast<bool>(Descriptor(socket(AF_INET6, SOCK_STREAM, 0)));
  return has_ipv6 ? Endpoint(in6addr_any) : Endpoint(in_addr{INADDR_ANY});
}

Descriptor accept_one(const Options& options) {
  const Endpoint local =
      (options.local ? *options.local : every_address()).with_port(options.parameters.base_port);
  const Descriptor listener = bound_socket(local);
  if (listen(listener.get(), 1) != 0) fail_system_call("cannot listen for the active side");
  print_note(options, "waiting for the active side on " + local.to_string());
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket) fail_system_call("cannot accept the active side");
  return socket;
}

Descriptor connect_with_retries(const Parameters& run) {
  const Endpoint peer = run.passive.with_port(run.base_port);
  for (std::uint32_t retries = 0;; ++retries) {
    Descriptor socket = bound_socket(run.active);
    if (connect(socket.get(), peer.data(), peer.size()) == 0) return socket;
    const int error = errno;
    if (retries == run.connect_retries) {
      throw Failure(fmt::format(
          "cannot reach the passive side at {}: {}; start 'rds-stress -p {}' there first, or use "
          "--connect-retries",
          peer.to_string(), std::generic_category().message(error), run.base_port));
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
}

}  // namespace

Control::Control(Descriptor socket) : socket_(std::move(socket)) {
  if (setsockopt(fd(), SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience) != 0) {
    fail_system_call("cannot set up the control connection");
  }
}

Control Control::call(const Options& options) {
  const Parameters& run = options.parameters;
  print_note(options, "connecting to " + run.passive.with_port(run.base_port).to_string());
  Control control(connect_with_retries(run));
  // The block goes in one write, because Oracle's tool takes the version in one read.
  control.write(encode_options_block(run, options.peer_version), "the parameters");
  return control;
}

Control Control::answer(Options& options) {
  Control control(accept_one(options));
  const Parameters own = options.parameters;
  Parameters& run = options.parameters;
  run = control.read_parameters(Endpoint::of_socket(control.fd()).with_port(0));
  run.run_seconds = 0;
  run.summary_only |= own.summary_only;
  run.realtime |= own.realtime;
  run.trace |= own.trace;
  run.show_parameters |= own.show_parameters;
  run.show_perfdata |= own.show_perfdata;
  print_note(options, "accepted the active side " + run.active.host());
  return control;
}

Parameters Control::read_parameters(const Endpoint& local) {
  std::vector<std::byte> block(1);
  read(block, "the parameters");
  block.resize(options_block_size(block[0], local.is_ipv6()));
  read(std::span(block).subspan(1), "the parameters");
  try {
    Parameters run = decode_options_block(block);
    if (run.active.family() != local.family()) {
      throw Failure("its addresses are of another IP version than the control connection");
    }
    run.passive = local;
    // A link-local peer is on the link that it called from.
    run.active = Endpoint(run.active.ipv6(), 0, local.scope());
    validate(run);
    if (asks_for_json(block)) exchange_json();
    return run;
  } catch (const Failure& failure) {
    throw Failure(fmt::format("cannot do the run that the active side sent: {}", failure.what()));
  }
}

// The JSON repeats the parameters, and adds only flags that change how a side makes its own calls.
// So the answer, which has to name each field, is the same text.
void Control::exchange_json() {
  std::byte signal[1];
  read(signal, "the start signal");
  write({&kSendJson, 1}, "the start signal");
  std::uint32_t size = 0;  // Oracle's tool uses the machine's own byte order here.
  read(std::as_writable_bytes(std::span(&size, 1)), "the JSON options");
  if (size > kMaxJsonSize) throw Failure(fmt::format("its JSON options have {} bytes", size));
  // Oracle's tool takes the answer for a C string, so one more byte ends it.
  const std::uint32_t answer_size = size + 1;
  std::vector<std::byte> answer(sizeof answer_size + answer_size);
  std::memcpy(answer.data(), &answer_size, sizeof answer_size);
  read(std::span(answer).subspan(sizeof answer_size, size), "the JSON options");
  write(answer, "the JSON options");
}

void Control::exchange_go(Role role) {
  // Any value means go, but kSendJson would lead Oracle's tool into another exchange.
  std::byte go[] = {std::byte{0}};
  std::byte theirs[1];
  if (role == Role::kActive) write(go, "the start signal");
  read(theirs, "the start signal");
  if (role == Role::kPassive) write(go, "the start signal");
}

void Control::write(std::span<const std::byte> bytes, std::string_view what) {
  const std::string action = fmt::format("cannot send {} to the other side", what);
  if (send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    fail_system_call(action);
  }
}

void Control::read(std::span<std::byte> bytes, std::string_view what) {
  while (!bytes.empty()) {
    const ssize_t size = recv(fd(), bytes.data(), bytes.size(), 0);
    if (size > 0) {
      bytes = bytes.subspan(size);
    } else if (size < 0 && errno == EAGAIN) {
      throw Failure(
          fmt::format("the other side did not send {} within {} s", what, kPatience.tv_sec));
    } else if (size == 0 || errno != EINTR) {
      throw Failure(fmt::format("the other side hung up before {}; its output says why", what));
    }
  }
}

}  // namespace librds::tools::stress
