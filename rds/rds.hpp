// librds for C++20: a header-only layer over <rds/rds.h>. See rds-cpp(7).
//
// Include this header, and not its parts: their names may change. Start reading at rds::Socket, in
// cpp/socket.hpp.
//
// A failure throws std::system_error, which carries the errno and the words of rds::last_error().
// The calls whose failure is routine also have forms that set a std::error_code.
#ifndef LIBRDS_RDS_HPP
#define LIBRDS_RDS_HPP

#if __cplusplus < 202002L
#error "<rds/rds.hpp> needs C++20: compile with -std=c++20, or use <rds/rds.h>"
#endif

#include <rds/cpp/library.hpp>
#include <rds/cpp/socket.hpp>

#endif  // LIBRDS_RDS_HPP
