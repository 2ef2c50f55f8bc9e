// Bare OpenSSL spinning on TCP, which is the floor for any latency over TLS. And librds beside
// handshakes that stall, which needs OpenSSL to begin them. Both use the key of RDS_TLS_PSK_FILE.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>

#include <cstdlib>
#include <fstream>
#include <vector>

#include "apps/common/descriptor.hpp"
#include "apps/common/failure.hpp"
#include "bench/system.hpp"

namespace librds::bench {
namespace {

constexpr unsigned kStalledHandshakes = 1000;
constexpr std::uint16_t kRdsTcpPort = 16385;

using Ssl = std::unique_ptr<SSL, decltype(&SSL_free)>;

// Gives the key's size, or 0.
unsigned read_key(unsigned char* key, unsigned room) {
  const char* path = std::getenv("RDS_TLS_PSK_FILE");
  std::string digits;
  if (path != nullptr) std::ifstream(path) >> digits;
  std::size_t size = 0;
  return OPENSSL_hexstr2buf_ex(key, room, &size, digits.c_str(), '\0') == 1 ? size : 0;
}

Ssl make_ssl(bool is_server) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()),
                                                                  SSL_CTX_free);
  Ssl ssl(SSL_new(context.get()), SSL_free);
  if (!ssl) throw tools::Failure("cannot start OpenSSL");
  SSL_set_min_proto_version(ssl.get(), TLS1_3_VERSION);
  SSL_set_ciphersuites(ssl.get(), "TLS_AES_128_GCM_SHA256");
  SSL_set_num_tickets(ssl.get(), 0);
  // A record then takes one recv, and not one for its header and one for the rest.
  SSL_set_read_ahead(ssl.get(), 1);
  SSL_set_psk_server_callback(ssl.get(), [](SSL*, const char*, unsigned char* key, unsigned room) {
    return read_key(key, room);
  });
  SSL_set_psk_client_callback(
      ssl.get(), [](SSL*, const char*, char* identity, unsigned identity_room, unsigned char* key,
                    unsigned room) {
        std::snprintf(identity, identity_room, "bench");
        return read_key(key, room);
      });
  (is_server ? SSL_set_accept_state : SSL_set_connect_state)(ssl.get());
  return ssl;
}

class OpensslSystem final : public System {
 public:
  explicit OpensslSystem(const Setup& setup)
      : socket_(::socket(setup.local.family(), SOCK_STREAM, 0)), ssl_(make_ssl(setup.is_server)) {
    // An accepted socket inherits both.
    const int on = 1;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const bool opened = setup.is_server
                            ? ::bind(socket_.get(), setup.local.data(), setup.local.size()) == 0 &&
                                  ::listen(socket_.get(), 1) == 0
                            : ::connect(socket_.get(), setup.peer.data(), setup.peer.size()) == 0;
    if (!opened) tools::fail_system_call("cannot open the TCP stream");
    if (!setup.is_server) shake_hands();
  }

  void accept() override {
    socket_ = tools::Descriptor(::accept(socket_.get(), nullptr, nullptr));
    if (!socket_) tools::fail_system_call("cannot accept");
    shake_hands();
  }

  void send(Bytes message) override {
    spin([&] { return SSL_write(ssl_.get(), message.data(), static_cast<int>(message.size())); });
  }

  std::size_t receive(MutableBytes into) override {
    for (MutableBytes rest = into; !rest.empty();) {
      rest = rest.subspan(
          spin([&] { return SSL_read(ssl_.get(), rest.data(), static_cast<int>(rest.size())); }));
    }
    return into.size();
  }

 private:
  void shake_hands() {
    SSL_set_fd(ssl_.get(), socket_.get());
    if (SSL_do_handshake(ssl_.get()) != 1) throw tools::Failure("the TLS handshake failed");
    ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  }

  int spin(auto call) {
    while (true) {
      const int result = call();
      if (result > 0) return result;
      const int error = SSL_get_error(ssl_.get(), result);
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
        throw tools::Failure("the TLS stream has ended");
      }
    }
  }

  tools::Descriptor socket_;
  Ssl ssl_;
};

std::string make_client_hello() {
  const Ssl ssl = make_ssl(false);
  BIO* output = BIO_new(BIO_s_mem());
  SSL_set_bio(ssl.get(), BIO_new(BIO_s_mem()), output);
  SSL_do_handshake(ssl.get());
  char* start = nullptr;
  const long size = BIO_get_mem_data(output, &start);
  if (size <= 0) throw tools::Failure("cannot make a ClientHello");
  return {start, static_cast<std::size_t>(size)};
}

// Each handshake costs the server its whole key exchange, which falls into the measured time. They
// come from the loopback addresses that follow the server's.
std::unique_ptr<System> make_rds_beside_stalled(const Setup& setup) {
  static std::vector<tools::Descriptor> stalled;
  if (setup.is_server) return systems().at("rds")(setup);
  const std::uint32_t server = ntohl(setup.peer.ipv4().s_addr);
  if (setup.peer.is_ipv6() || server >> 24 != IN_LOOPBACKNET) {
    throw tools::UsageError("rds-stalled needs addresses in 127.0.0.0/8");
  }
  const std::string hello = make_client_hello();
  const tools::Endpoint to = setup.peer.with_port(kRdsTcpPort);
  for (unsigned i = 1; i <= kStalledHandshakes; ++i) {
    const tools::Endpoint from(in_addr{htonl(server + i)});
    const int fd = stalled.emplace_back(::socket(AF_INET, SOCK_STREAM, 0)).get();
    if (::bind(fd, from.data(), from.size()) != 0 || ::connect(fd, to.data(), to.size()) != 0 ||
        ::send(fd, hello.data(), hello.size(), MSG_NOSIGNAL) < 0) {
      tools::fail_system_call("cannot begin a handshake");
    }
  }
  return systems().at("rds")(setup);
}

const bool kHasOpenssl = add_system<OpensslSystem>("openssl-spinning") &&
                         systems().emplace("rds-stalled", make_rds_beside_stalled).second;

}  // namespace
}  // namespace librds::bench
