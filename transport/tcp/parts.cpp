// Puts the transport on the system's network, with io_uring if that is wanted and allowed.
#include "rds/io/process.hpp"
#include "transport/tcp/system_network.hpp"
#include "transport/tcp/transport.hpp"
#include "transport/tcp/uring.hpp"
#include "transport/transports.hpp"

namespace librds {

Result<TcpParts> make_tcp_transport(Context& context, Reactor& reactor) {
  Result<std::unique_ptr<tls::Keyring>> keyring = std::unique_ptr<tls::Keyring>();
  if (context.settings().uses_tls()) keyring = tls::open_keyring(context.settings(), context.log());
  if (!keyring.ok()) return keyring.status();

  const IoMode mode = context.settings().io;
  // Valgrind would take every byte that arrives through a ring for uninitialised.
  const bool avoids_ring = mode == IoMode::kAuto && runs_under_valgrind();
  std::unique_ptr<tcp::BatchRing> ring =
      mode == IoMode::kEpoll || avoids_ring ? nullptr : tcp::make_batch_ring();

  TcpParts parts;
  if (ring && ring->status().ok()) {
    parts.io = "io_uring";
  } else if (mode == IoMode::kUring) {
    return Status(ring->status().code(),
                  concat("RDS_IO=uring cannot be met: ", ring->status().text(),
                         "; with RDS_IO=auto librds uses epoll instead"));
  } else {
    parts.io = "epoll";
    const char* choice = avoids_ring ? "valgrind cannot follow io_uring" : "RDS_IO=epoll";
    parts.io_reason = ring ? ring->status().text() : choice;
    context.log().info("TCP uses epoll: ", parts.io_reason);
  }
  parts.transport = tcp::make_transport(
      context, std::make_shared<tcp::SystemNetwork>(context, reactor, std::move(ring)),
      std::move(*keyring));
  return parts;
}

}  // namespace librds
