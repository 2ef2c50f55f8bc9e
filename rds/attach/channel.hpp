// The host's side of one attached socket: it moves messages between the rings and a core socket.
// It lives until that socket has gone, however many connections come and go.
#pragma once

#include <vector>

#include "rds/attach/channel_layout.hpp"
#include "rds/attach/protocol.hpp"
#include "rds/attach/session.hpp"
#include "rds/core/socket.hpp"
#include "rds/socket/open_socket.hpp"

namespace librds::attach {

class Host;

class Channel final : Pinned, SocketObserver, public ListHook<Channel> {
 public:
  struct Parts {
    UniqueFd file;
    ChannelMemory memory;
    UniqueFd hidden_end;
    std::shared_ptr<Account> account;
    // The host's own handle on a socket that a child has inherited from it, or null.
    SocketRef owner;
  };

  Channel(Host& host, Socket& socket, Parts parts);
  ~Channel() override;

  Status watch_holders();
  void add_session(Session& session);
  // Hangs up on all of its sessions.
  void disconnect();
  // The memory and the hidden end.
  std::array<int, 2> descriptors() const { return {file_.get(), descriptor_.our_end()}; }
  void describe(Reply& reply) const;
  bool is_closed() const { return socket_.is_closed(); }

  // `file` receives what is to be passed with the reply.
  Status serve(const Request& request, Reply& reply, UniqueFd& file);
  // Looks at the client's positions, and returns whether they had moved.
  bool poll();
  // Has the client wake the host for its next move. False if it has moved already.
  bool go_to_sleep();
  void wake();
  // The process behind a session has gone, and others may still hold the socket.
  void handle_client_gone(std::uint64_t session);
  // For a bind whose client cannot use the result.
  void unbind();
  Time last_active() const { return last_active_; }

 private:
  void handle_socket_changed() override;
  void handle_socket_closing() override;
  void handle_socket_gone() override;

  bool client_has_moved() const;
  void take_sends();
  // Returns the record's size. `outgoing` points at `piece`, which points into the ring.
  std::optional<std::uint64_t> read_send_record(std::uint64_t available, Outgoing& outgoing,
                                                iovec& piece) const;
  void retry_soon();
  void take_consumed();
  void push_received();
  bool push(const Message& message);
  void publish();
  void repair();
  void close();
  void close_for_garbage();

  Status carry_out(const Request& request, Reply& reply, UniqueFd& file);
  Status send_staged(const Request& request);
  void pull();
  Status add_shadow(const Request& request, Reply& reply, UniqueFd& file);
  std::optional<MutableBytes> find_shadow(const Request& request) const;
  Status check_account(std::uint64_t more_bytes) const;

  Host& host_;
  Socket& socket_;
  Context& context_;
  UniqueFd file_;
  ChannelMemory memory_;
  ChannelPage& page_;
  Descriptor descriptor_;
  Watch holders_watch_;
  std::shared_ptr<Account> account_;
  SocketRef owner_;
  List<Session, Channel> sessions_;
  std::uint64_t inode_;
  Time last_active_;
  bool has_garbage_ = false;
  bool was_closed_ = false;  // As opposed to removed with its node.

  std::uint64_t send_tail_ = 0;
  std::uint64_t taken_bytes_ = 0;
  std::uint64_t taken_messages_ = 0;
  Timer retry_timer_;  // Runs while the record at the tail has been refused.

  // Pushed messages stay on the socket until they are consumed, so that they count as unread.
  std::uint64_t receive_head_ = 0;
  std::uint64_t receive_tail_ = 0;
  std::uint64_t pushed_messages_ = 0;
  std::uint64_t consumed_messages_ = 0;
  Message* last_pushed_ = nullptr;

  std::vector<Mapping> shadows_;
  std::uint64_t fixed_bytes_ = kChannelSize;
  std::uint64_t charged_bytes_ = 0;
};

// A client's options, within what the host allows.
PortOptions limited(PortOptions options, const Settings& settings);

}  // namespace librds::attach
