// An accepted socket that has not yet shown a whole, well-formed first frame. Until it has, it
// changes nothing in any connection, so stray bytes from a peer's address do no harm.
//
// A knock is read in the same way, only to see it end. It is to carry no bytes at all.
//
// On a node with TLS, the first byte tells whether the caller speaks it. One that does is
// authenticated before anything else, and one that does not has to be exempt. Only then does its
// knock count, or is its first frame read.
#pragma once

#include <boost/intrusive/set.hpp>

#include "rds/core/node.hpp"
#include "transport/tcp/backlog.hpp"
#include "transport/tcp/established.hpp"
#include "transport/tcp/tls_handshake.hpp"

namespace librds::tcp {

class TcpListener;

class Handshake final : Pinned,
                        ReadyObserver,
                        public ListHook<>,
                        public boost::intrusive::set_base_hook<
                            boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  enum class State : std::uint8_t {
    kWaiting,
    kStarved,  // There was no memory to read on. The listener is called again soon.
    kComplete,
    kKnocked,  // Only on a node with TLS
    kFailed,
  };

  // It is made before the socket is accepted, so that nothing can fail after that.
  explicit Handshake(TcpListener& listener);
  ~Handshake() { leave_stage(); }

  // From now on each event is a call of TcpListener::review.
  void start(OwnedSocket socket, const Address& peer, bool is_knock);
  // Reads all that has come.
  State read();
  void review_soon();
  // Gives up its place among RDS_MAX_HANDSHAKES, and stops its timer's calls of the listener.
  void leave_stage();

  const Address& peer() const { return peer_; }
  // The first frame's header. Call it only once the handshake is complete.
  wire::Header header() const { return wire::decode(frame.bytes().first<wire::kHeaderSize>()); }

  Established stream;
  // The first frame so far. With TLS it also holds the rest of the record in which the frame ends.
  Backlog frame;

 private:
  enum class Stage : std::uint8_t { kFirstByte, kTls, kFirstFrame, kRefusing };

  void read_first_byte();
  void refuse_as_plain();
  void begin_tls();
  void finish_tls();
  void read_first_frame();
  std::int64_t receive(MutableBytes room);
  void explain_refusal() const;
  void handle_ready(Ready ready) override;
  void handle_timer();
  std::size_t bytes_due() const;
  bool is_well_formed() const;
  void note_progress(std::size_t count);
  void watch();
  void stop(State state);

  TcpListener& listener_;
  Node& node_;
  Network& network_;
  Security* security_;
  Address peer_;
  Stage stage_ = Stage::kFirstFrame;
  std::unique_ptr<TlsHandshake> tls_;
  State state_ = State::kWaiting;
  bool is_knock_ = false;
  bool is_counted_ = false;
  Time started_;
  Time deadline_;
  Timer timer_;
};

}  // namespace librds::tcp
