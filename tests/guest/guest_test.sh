# shellcheck shell=bash disable=SC2119 # start_rdsd needs no address.
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# as_host CASE: runs it in a program that hosts its addresses, linked and preloaded.
as_host() {
  guest-linked "$A" "$B" "$1"
  RDS_HOST=auto rds-run guest-plain "$A" "$B" "$1"
}

# as_client CASE: the same with rdsd as the host.
as_client() {
  start_rdsd
  guest-linked "$A" "$B" "$1"
  rds-run guest-plain "$A" "$B" "$1"
}

in_both_roles() {
  as_host "$1"
  as_client "$1"
}

test_standard_numbers_stay_closed() {
  RDS_IO=epoll as_host leaves_standard_numbers
  in_both_roles leaves_standard_numbers
}

test_printing_never_reaches_a_new_descriptor() { in_both_roles prints_while_others_attach; }

test_new_sockets_work_after_a_bulk_close() { in_both_roles recovers_from_bulk_close; }

test_reused_numbers_are_left_alone() { in_both_roles reuses_every_number; }

test_reused_low_numbers_are_left_alone() { guest-linked "$A" "$B" closes_low_numbers_only; }

test_bulk_close_after_fork() { in_both_roles closes_in_bulk_after_fork; }

test_attached_socket_survives_a_bulk_close() { as_client keeps_attached_socket; }

test_hosted_socket_says_why_it_ended() {
  expect_status 0 guest-linked "$A" "$B" explains_ended_socket
  expect err 'warning: the program has closed descriptors that belong to librds'
}

test_process_ends_with_its_last_thread() { in_both_roles ends_with_last_thread; }

test_idle_process_rests_even_if_it_may_open_nothing() { as_host rests_in_a_sandbox; }

test_fork_in_a_handler_during_calls() { in_both_roles forks_in_handler_during_calls; }

test_fork_in_a_handler_during_a_sleep() { in_both_roles forks_in_handler_during_sleep; }

test_fork_beside_the_first_socket() { in_both_roles forks_beside_first_socket; }

test_siglongjmp_out_of_a_sleep() { in_both_roles jumps_out_of_sleep; }

test_group_is_looked_up_without_a_lock() { as_host looks_up_group_without_lock; }

test_valgrind_finds_nothing() {
  need valgrind
  local valgrind=(valgrind --quiet --error-exitcode=3 --leak-check=full) host
  valgrind --quiet guest-plain 2>refusal || ! grep -q valgrind refusal ||
    skip "valgrind cannot read this build: $(<refusal)"
  rm -f failure
  "${valgrind[@]}" guest-linked "$A" "$B" exchanges
  : >rdsd.log
  "${valgrind[@]}" rdsd 2>rdsd.log &
  host=$!
  eventually grep -q hosting rdsd.log
  rds-run "${valgrind[@]}" guest-plain "$A" "$B" exchanges
  kill "$host"
  expect_exit 0 "$host"
}

# run_sanitized SANITIZER
run_sanitized() {
  need cc
  echo 'int main(void) { return 0; }' >empty.c
  { cc -fsanitize="$1" empty.c -o empty && ./empty; } 2>refusal ||
    skip "-fsanitize=$1 does not work here: $(<refusal)"
  cc -fsanitize="$1" -D_GNU_SOURCE -pthread "$SOURCE"/tests/guest/*.c \
    "$SOURCE/tests/support/c_cases.c" -I "$SOURCE" -o sanitized
  rds-run ./sanitized "$A" "$B" exchanges
  RDS_TCP_PORT=$PORT RDS_HOST=auto rds-run env ./sanitized "$A" "$B" exchanges
}

test_address_sanitizer_starts_under_rds_run() { ASAN_OPTIONS=exitcode=3 run_sanitized address; }

test_thread_sanitizer_starts_under_rds_run() { run_sanitized thread; }
