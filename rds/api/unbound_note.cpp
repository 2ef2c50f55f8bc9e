#include "rds/api/unbound_note.hpp"

#include <linux/filter.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>

#include "rds/attach/protocol.hpp"

namespace librds {
namespace {

constexpr std::uint32_t kNoteMark = 0x72647301;  // "rds", and the version of Note

struct Note {
  std::uint32_t mark = kNoteMark;
  std::int32_t transport = RDS_TRANS_NONE;
  PortOptions port;
  Address peer;
  std::uint16_t peer_port = 0;
  std::uint8_t has_exact_pollout = 0;
  std::uint8_t gives_every_edge = 0;
};

using NoteWords = std::array<std::uint32_t, sizeof(Note) / sizeof(std::uint32_t)>;
using NoteFilter = std::array<sock_filter, NoteWords().size() + 1>;

}  // namespace

void write_unbound_note(int fd, OpenSocket& socket) {
  const SocketOptions& options = socket.options;
  const DescriptorState& state = *socket.descriptor().state();
  const Endpoint peer = options.connected.value_or(Endpoint{});
  const auto words = std::bit_cast<NoteWords>(
      Note{.transport = options.transport ? static_cast<int>(*options.transport) : RDS_TRANS_NONE,
           .port = options.port,
           .peer = peer.address,
           .peer_port = peer.port,
           .has_exact_pollout = state.has_exact_pollout != 0,
           .gives_every_edge = state.gives_every_edge != 0});
  NoteFilter filter{};
  for (std::size_t i = 0; i < words.size(); ++i) filter[i] = {BPF_LD | BPF_IMM, 0, 0, words[i]};
  filter.back() = {BPF_RET | BPF_K, 0, 0, UINT32_MAX};
  sock_fprog program;
  std::memset(&program, 0, sizeof program);
  program.len = filter.size();
  program.filter = filter.data();
  ::syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

void remove_unbound_note(int fd) {
  const int unused = 0;
  ::syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof unused);
}

std::optional<UnboundSocket> read_unbound_note(int fd) {
  NoteFilter filter{};
  socklen_t length = filter.size();  // This option counts instructions, not bytes.
  if (::syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, filter.data(), &length) != 0 ||
      length != filter.size() || filter[0].k != kNoteMark) {
    return std::nullopt;
  }
  NoteWords words{};
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = filter[i].k;
  const auto note = std::bit_cast<Note>(words);
  SocketOptions options{.port = note.port};
  if (note.transport == RDS_TRANS_IB || note.transport == RDS_TRANS_TCP) {
    options.transport = static_cast<TransportKind>(note.transport);
  }
  if (const std::optional<Address> peer = attach::checked(note.peer)) {
    options.connected = {*peer, note.peer_port};
  }
  return UnboundSocket{options, note.has_exact_pollout != 0, note.gives_every_edge != 0};
}

}  // namespace librds
