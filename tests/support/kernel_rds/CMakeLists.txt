# <rds/rds.h> on the kernel's AF_RDS, so that a program is written once and linked twice.
add_library(rds_kernel STATIC kernel_rds.c)
target_include_directories(rds_kernel PUBLIC ${PROJECT_SOURCE_DIR})
