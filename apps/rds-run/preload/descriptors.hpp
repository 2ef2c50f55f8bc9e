// What the wrappers know about the program's descriptors.
//
// Every call of the process comes through the wrappers, also those of the library itself and of
// signal handlers. So for a descriptor that is not listed as an RDS socket, nothing here takes a
// lock or changes errno, and only note_foreign may allocate.
#pragma once

#include "rds/base/unique_fd.hpp"
#include "rds/client/socket_table.hpp"

namespace librds::preload {

inline bool is_rds(int fd) { return is_listed_descriptor(fd) && !is_library_descriptor(fd); }

// As is_rds, but makes sure that no raw system call has closed the socket and freed its number.
bool is_still_rds(int fd);

// Whether this thread holds the library's lock: the caller is the library, or a signal handler that
// has interrupted it.
bool is_inside_library();

// Whether this is a child of vfork, whose descriptors are its own but whose memory is its parent's.
bool borrows_memory();

// Whether closing `fd` would break the library. The program has not opened such a descriptor, so it
// cannot mean to close it.
bool is_protected(int fd);
// The first protected descriptor or RDS socket from `first` to `last`, or -1.
int next_special(int first, int last);
// Gets ready for the program to put something at this number. Returns false if the library needs
// the number.
bool vacate(int fd);

// The system has just given out this number, for something that is no RDS socket.
void note_other(int fd);
// The system has just made `copy` a duplicate of the RDS socket `fd`.
void note_duplicate(int fd, int copy);
// The descriptor comes from another program, and may be an RDS socket.
void note_foreign(int fd);
// Makes an inherited socket this process's own, before the system is asked to watch it.
void note_use(int fd);

}  // namespace librds::preload
