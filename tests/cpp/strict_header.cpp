// The public headers stand alone, and are clean under strict warnings.
#include <rds/rds.hpp>

#include <rds/testing.h>

template std::vector<rds_info_link> rds::info(int option);

void send_with_some_options(rds::Socket& socket, rds::Cookie cookie, std::string& text) {
  socket.send(socket.peer(), "literal", {.wait = false});
  socket.send(socket.peer(), text, {.operation = rds::Read{cookie, text}, .token = 1});
  socket.receive({.peek = true});
}

// Filling a temporary would lose the bytes, and a bare pointer has no size.
static_assert(!std::is_convertible_v<std::string, rds::Buffer>);
static_assert(!std::is_convertible_v<const std::string&, rds::Buffer>);
static_assert(!std::is_convertible_v<const char*, rds::Bytes>);
static_assert(!std::is_convertible_v<std::vector<std::string>&, rds::Bytes>);
static_assert(!std::is_copy_constructible_v<rds::Socket>);
static_assert(!std::is_copy_constructible_v<rds::Region>);
