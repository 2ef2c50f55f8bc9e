# Building on systems as old as Enterprise Linux 8: glibc 2.28, and the headers of Linux 4.18.
include(CheckCXXSourceCompiles)

check_cxx_source_compiles([[
  #include <sys/mman.h>
  #include <sys/socket.h>
  #include <sys/syscall.h>
  #include <unistd.h>
  int main() {
    closefrom(CLOSE_RANGE_UNSHARE + MADV_POPULATE_WRITE + SO_TIMESTAMP_NEW + SYS_pidfd_open);
  }]] RDS_HAVE_RECENT_HEADERS)
if(NOT RDS_HAVE_RECENT_HEADERS)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include \"${CMAKE_CURRENT_LIST_DIR}/old_system.hpp\">")
endif()

function(rds_require_recent_rdma_core)
  set(header ${RDS_RDMACM_INCLUDE_DIR}/infiniband/verbs.h)
  if(NOT RDS_HAVE_RDMA OR NOT EXISTS ${header})
    return()
  endif()
  file(STRINGS ${header} found REGEX ibv_reg_mr_iova2 LIMIT_COUNT 1)
  if(NOT found)
    message(FATAL_ERROR "The RDMA transport needs rdma-core 28 or later, and ${header} is older. "
                        "Upgrade it, or configure with -DRDS_WITH_RDMA=OFF.")
  endif()
endfunction()
