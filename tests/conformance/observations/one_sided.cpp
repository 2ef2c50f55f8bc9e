// Memory regions, RDMA reads and writes, atomics, and their notifications.
#include <sys/mman.h>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

constexpr std::size_t kPage = 4096;

class Pages {
 public:
  explicit Pages(std::size_t count, int protection = PROT_READ | PROT_WRITE)
      : size_(count * kPage),
        data_(static_cast<char*>(
            mmap(nullptr, size_, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {}
  Pages(const Pages&) = delete;
  ~Pages() { munmap(data_, size_); }

  rds_iovec range(std::size_t offset, std::size_t bytes) const {
    return {reinterpret_cast<std::uintptr_t>(data_ + offset), bytes};
  }
  void put(std::size_t offset, std::string_view text) const {
    text.copy(data_ + offset, text.size());
  }
  std::string at(std::size_t offset, std::size_t bytes) const { return {data_ + offset, bytes}; }

 private:
  std::size_t size_;
  char* data_;
};

std::uint64_t address_of(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

rds_rdma_args transfer_of(const rds_iovec& local, rds_rdma_cookie_t cookie = 1,
                          std::uint64_t flags = 0, std::uint64_t token = 0) {
  return {cookie, {0, local.bytes}, address_of(&local), 1, flags, token};
}

// Every message here is refused, because the kernel cannot carry out an atomic on Soft-RoCE.
const Group kTransferChecks("transfer_check", [] {
  const Socket sender(net.near);
  const Pages pages(1);
  const rds_iovec local = pages.range(0, 64);
  const rds_rdma_args good = transfer_of(local);
  const auto send = [&](const Control& control) {
    return sender.send(net.far, "x", MSG_DONTWAIT, control);
  };
  const auto changed = [&](const std::function<void(rds_rdma_args&, rds_iovec&)>& change) {
    rds_iovec piece = local;
    rds_rdma_args args = transfer_of(piece);
    change(args, piece);
    return send(Control().add(RDS_CMSG_RDMA_ARGS, args));
  };
  see("short", send(Control().add(RDS_CMSG_RDMA_ARGS, good, sizeof good - 1)));
  see("remote_above_largest",
      changed([](auto& args, auto&) { args.remote_vec.bytes = (1 << 20) + 1; }));
  see("no_local_pieces", changed([](auto& args, auto&) { args.nr_local = 0; }));
  see("local_pieces_1025", changed([](auto& args, auto&) { args.nr_local = 1025; }));
  see("null_local_pieces", changed([](auto& args, auto&) { args.local_vec_addr = 0; }));
  see("empty_local_piece", changed([](auto&, auto& piece) { piece.bytes = 0; }));
  see("local_piece_wraps", changed([](auto&, auto& piece) { piece.addr = ~0UL - 8; }));
  see("local_piece_of_4_gib", changed([](auto&, auto& piece) { piece.bytes = 1UL << 32; }));
  see("null_local_piece", changed([](auto&, auto& piece) { piece.addr = 0; }));
  see("local_above_remote", changed([](auto& args, auto&) { args.remote_vec.bytes = 63; }));
  const Control one = Control().add(RDS_CMSG_RDMA_ARGS, good);
  see("twice", send(Control(one).add(RDS_CMSG_RDMA_ARGS, good)));
  see("with_dest", send(Control(one).add(RDS_CMSG_RDMA_DEST, 1UL)));
  see("with_map", send(Control(one).add(RDS_CMSG_RDMA_MAP, rds_get_mr_args{local})));
  see("with_zerocopy_cookie", send(Control(one).add(RDS_CMSG_ZCOPY_COOKIE, 1)));
  see("dest_short", send(Control().add(RDS_CMSG_RDMA_DEST, 1UL, 7)));
  see("dest_unknown", send(Control().add(RDS_CMSG_RDMA_DEST, 12345UL)));
  see("map_short", send(Control().add(RDS_CMSG_RDMA_MAP, rds_get_mr_args{local}, 31)));

  const rds_atomic_args atomic{.cookie = 1, .local_addr = local.addr};
  const rds_atomic_args unaligned{.cookie = 1, .local_addr = local.addr + 4};
  const std::pair<std::string, int> kinds[] = {{"fadd", RDS_CMSG_ATOMIC_FADD},
                                               {"cswp", RDS_CMSG_ATOMIC_CSWP},
                                               {"masked_fadd", RDS_CMSG_MASKED_ATOMIC_FADD},
                                               {"masked_cswp", RDS_CMSG_MASKED_ATOMIC_CSWP}};
  for (const auto& [kind, type] : kinds) {
    see(kind + "_short", send(Control().add(type, atomic, sizeof atomic - 1)));
    see(kind + "_unaligned", send(Control().add(type, unaligned)));
  }
  const Control fadd = Control().add(RDS_CMSG_ATOMIC_FADD, atomic);
  see("atomic_twice", send(Control(fadd).add(RDS_CMSG_ATOMIC_CSWP, atomic)));
  see("atomic_with_dest", send(Control(fadd).add(RDS_CMSG_RDMA_DEST, 1UL)));
  see("atomic_null_result",
      send(Control().add(RDS_CMSG_ATOMIC_FADD, rds_atomic_args{.cookie = 1})));
  if (running("rdma")) return;
  see("transfer_without_rdma", send(one));
  see("atomic_without_rdma", send(fadd));
});

const Group kRegions("region", [] {
  const Socket owner(net.near);
  const Socket receiver(net.far, 4000);
  const Pages pages(259);
  const Pages read_only(1, PROT_READ);
  rds_rdma_cookie_t cookie = 0;
  const rds_get_mr_args good{pages.range(0, 64), address_of(&cookie), 0};
  const rds_get_mr_for_dest_args for_dest{{}, good.vec, good.cookie_addr, 0};
  const auto get = [&](rds_iovec range) {
    return owner.set(SOL_RDS, RDS_GET_MR, rds_get_mr_args{range, good.cookie_addr, 0});
  };
  const auto map = [&](rds_iovec range) {
    return owner.send(
        net.far, "x", 0,
        Control().add(RDS_CMSG_RDMA_MAP, rds_get_mr_args{range, good.cookie_addr, 0}));
  };
  const auto release = [](const Socket& socket, rds_rdma_cookie_t key) {
    return socket.set(SOL_RDS, RDS_FREE_MR, rds_free_mr_args{key, RDS_RDMA_INVALIDATE});
  };
  see("get_length_31", owner.set(SOL_RDS, RDS_GET_MR, good, 31));
  see("get_length_33", owner.set(SOL_RDS, RDS_GET_MR, for_dest, 33));
  see("get_unbound", Socket().set(SOL_RDS, RDS_GET_MR, good));
  see("get_null", outcome(rds_setsockopt(owner.fd, SOL_RDS, RDS_GET_MR, nullptr, sizeof good)));
  see("get_wraps", get({~0UL - 8, 64}));
  see("get_empty", get(pages.range(0, 0)));
  see("get_4_gib", get(pages.range(0, 1UL << 32)));
  see("get_258_pages", get(pages.range(1, 257 * kPage)));
  see("get_null_range", get({0, 64}));
  see("get_read_only", get(read_only.range(0, 64)));
  see("get", get(good.vec));
  see("for_dest_length_159", owner.set(SOL_RDS, RDS_GET_MR_FOR_DEST, for_dest, 159));
  see("for_dest_unbound", Socket().set(SOL_RDS, RDS_GET_MR_FOR_DEST, for_dest));
  see("for_dest", owner.set(SOL_RDS, RDS_GET_MR_FOR_DEST, for_dest));
  see("free_length_15", owner.set(SOL_RDS, RDS_FREE_MR, rds_free_mr_args{}, 15));
  see("free_unknown", release(owner, 0x7654321));
  see("free_all", release(owner, 0));
  see("free_all_unbound", release(Socket(), 0));
  see("map_empty", map(pages.range(0, 0)));
  see("map_258_pages", map(pages.range(1, 257 * kPage)));
  see("map_read_only", map(read_only.range(0, 64)));
  see("map", map(pages.range(100, 64)));
  if (!running("rdma")) return;

  const Received offer = receiver.await();
  see("map_arrives", offer.describe());
  see_whether("cookie_arrives", offer.all<rds_rdma_cookie_t>(RDS_CMSG_RDMA_DEST).at(0) == cookie);
  see("cookie_offset", static_cast<long>(cookie >> 32));
  const Control dest = Control().add(RDS_CMSG_RDMA_DEST, cookie);
  see("dest", owner.send(net.far, "again", 0, dest));
  see("dest_without_control_room", receiver.await({.control = 0, .flags = MSG_PEEK}).describe());
  see("dest_arrives", receiver.await().describe());
  see("dest_twice", owner.send(net.far, "x", 0, Control(dest).add(RDS_CMSG_RDMA_DEST, cookie)));
  see("dest_with_map", owner.send(net.far, "x", 0, Control(dest).add(RDS_CMSG_RDMA_MAP, good)));
  see("dest_of_another_socket", Socket(net.near).send(net.far, "x", 0, dest));
  see("free_of_another_socket", release(Socket(net.near), cookie));
  see("free", release(owner, cookie));
  see("free_twice", release(owner, cookie));
  see("dest_after_free", owner.send(net.far, "x", 0, dest));
  see("map_257_pages", map(pages.range(1, 256 * kPage)));
  must(receiver.await().result, "receive");
  must(receiver.set(SOL_SOCKET, SO_TIMESTAMP, 1), "timestamps");
  see("map_without_cookie_address",
      owner.send(net.far, "x", 0, Control().add(RDS_CMSG_RDMA_MAP, rds_get_mr_args{good.vec})));
  see("cookie_precedes_timestamp", receiver.await().describe());

  see("map_before_the_connection",
      owner.send(net.absent, "x", 0, Control().add(RDS_CMSG_RDMA_MAP, good)));
  fill_send_buffer(owner);
  cookie = 0;
  see("map_when_full",
      owner.send(net.far, "x", MSG_DONTWAIT, Control().add(RDS_CMSG_RDMA_MAP, good)));
  see_whether("failed_map_leaves_no_region", cookie == 0 || release(owner, cookie) == -EINVAL);
});

// A region that one socket offers, and the socket that reads and writes it.
struct Offer {
  rds_rdma_cookie_t renew(std::uint64_t flags = 0) const {
    const rds_get_mr_args args{remote.range(100, 64), 0, flags};
    must(owner.send(initiator.name(), "", 0, Control().add(RDS_CMSG_RDMA_MAP, args)), "map");
    return initiator.await().all<rds_rdma_cookie_t>(RDS_CMSG_RDMA_DEST).at(0);
  }
  long start(const rds_rdma_args& args, std::string_view payload = "done") const {
    return initiator.send(owner.name(), payload, 0, Control().add(RDS_CMSG_RDMA_ARGS, args));
  }
  // Such as "7:0 6:0", for tokens and statuses.
  std::string notifications(Room room = {}) const {
    const Received received = initiator.await(room);
    std::string text = received.describe();
    for (const auto& note : received.all<rds_rdma_notify>(RDS_CMSG_RDMA_STATUS)) {
      text += " " + text_of(note.user_token) + ":" + text_of(note.status);
    }
    return text;
  }

  Pages remote{1};
  Pages local{1};
  Socket owner{net.far};
  Socket initiator = quiet_socket(net.near);
};

constexpr std::uint64_t kWrite = RDS_RDMA_READWRITE;
constexpr std::uint64_t kNotify = RDS_RDMA_NOTIFY_ME;

void observe_transfers() {
  const Offer offer;
  const rds_rdma_cookie_t cookie = offer.renew();
  const rds_iovec piece = offer.local.range(7, 5);
  offer.remote.put(99, "[remote bytes]");
  see("read", offer.start(transfer_of(piece, cookie, RDS_RDMA_FENCE | kNotify, 7)));
  see("read_message", offer.owner.await().describe());
  see("read_notification", offer.notifications());
  see("read_data", offer.local.at(7, 5));

  offer.local.put(7, "LOCAL");
  rds_rdma_args args = transfer_of(piece, cookie, kWrite);
  args.remote_vec.addr = 2;
  must(offer.start(args), "write");
  must(offer.owner.await().result, "receive");
  see("write_at_an_offset", offer.remote.at(99, 14));
  pause_briefly();
  see("no_notification_unless_asked", offer.initiator.receive().describe());

  const rds_iovec pieces[] = {offer.local.range(11, 1), offer.local.range(7, 2)};
  args = {cookie, {0, 10}, address_of(pieces), 2, kWrite | 0x8000, 0};
  see("fewer_local_bytes_and_unknown_flag", offer.start(args));
  must(offer.owner.await().result, "receive");
  see("gathered_write", offer.remote.at(99, 14));

  see("silent", offer.start(transfer_of(piece, cookie, kWrite | RDS_RDMA_SILENT), ""));
  must(offer.initiator.send(offer.owner.name(), "next"), "send");
  see("silent_sends_no_message", offer.owner.await().describe());
  see("silent_data", offer.remote.at(99, 14));
  must(offer.start(transfer_of(piece, cookie, kWrite | RDS_RDMA_SILENT), "loud"), "write");
  see("silent_with_payload", offer.owner.await().describe());

  const rds_rdma_cookie_t once = offer.renew(RDS_RDMA_USE_ONCE);
  must(offer.start(transfer_of(piece, once, kWrite)), "write");
  must(offer.owner.await().result, "receive");
  see("use_once_is_freed", offer.owner.set(SOL_RDS, RDS_FREE_MR, rds_free_mr_args{once, 0}));
  see("ordinary_is_kept", offer.owner.set(SOL_RDS, RDS_FREE_MR, rds_free_mr_args{cookie, 0}));
}
const Group kTransfers("transfer", observe_transfers, "rdma");

void observe_notifications() {
  const Offer offer;
  const rds_rdma_cookie_t cookie = offer.renew();
  const rds_iovec piece = offer.local.range(0, 8);
  const auto complete = [&](std::initializer_list<int> tokens) {
    for (const int token : tokens) {
      must(offer.start(transfer_of(piece, cookie, kWrite | kNotify, token)), "write");
      must(offer.owner.await().result, "receive");
    }
    // An answer to a later message shows that the completions are in.
    must(offer.owner.send(offer.initiator.name(), "data"), "send");
    offer.owner.flush(net.near);
    pause_briefly();
  };
  complete({1, 2, 3});
  see("events", offer.initiator.events(POLLIN));
  see("oldest_two_newest_first", offer.notifications({.control = 64}));
  see("peek", offer.notifications({.flags = MSG_PEEK}));
  see("data_comes_last", offer.notifications());
  complete({4, 5});
  see("no_control_room", offer.notifications({.control = 0}));
  see("after_no_control_room", offer.notifications());
  drain(offer.initiator);

  must(offer.initiator.set(SOL_RDS, RDS_RECVERR, 1), "RDS_RECVERR");
  must(offer.start(transfer_of(piece, cookie, kWrite, 6)), "write");
  must(offer.owner.await().result, "receive");
  pause_briefly();
  see("recverr_is_silent_on_success", offer.initiator.receive().describe());

  for (const auto& [flags, token] : {std::pair(kWrite, 7), std::pair(kWrite | kNotify, 8)}) {
    const Control control =
        Control().add(RDS_CMSG_RDMA_ARGS, transfer_of(piece, cookie, flags, token));
    must(offer.initiator.send(net.absent, "x", 0, control), "write");
  }
  must(offer.initiator.send(net.absent, "plain"), "send");
  must(offer.initiator.cancel(net.absent), "cancel");
  see("cancelled", offer.notifications());
}
const Group kNotifications("notification", observe_notifications, "rdma");

// Keys, not ranges: the kernel does not reconnect after an error while the peer has a region.
void observe_remote_errors() {
  const Offer offer;
  const rds_iovec piece = offer.local.range(0, 8);
  const auto recovers = [&] {
    must(offer.initiator.send(offer.owner.name(), "later"), "send");
    return offer.owner.await().describe();
  };
  see("bad_key", offer.start(transfer_of(piece, 0x7654321, kWrite | kNotify, 1)));
  see("bad_key_notification", offer.notifications());
  see("only_later_messages_arrive", recovers());

  must(offer.initiator.set(SOL_RDS, RDS_RECVERR, 1), "RDS_RECVERR");
  must(offer.start(transfer_of(piece, 0x7654321, kWrite, 3)), "write");
  see("recverr_notification", offer.notifications());
  see("after_recverr", recovers());
}
const Group kRemoteErrors("transfer_error", observe_remote_errors, "rdma");

}  // namespace
}  // namespace conformance
