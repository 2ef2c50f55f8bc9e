# shellcheck shell=bash
# TLS through the tools, with rdsd as the host.
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

make_key() {
  need openssl
  (umask 077 && openssl rand -hex 32 >"$1")
}

# make_certificate NAME ADDRESS: as docs/security.md does.
make_certificate() {
  need openssl
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30)
  [[ -e ca.pem ]] || "${new[@]}" -subj /CN=cluster -keyout ca.key -out ca.pem 2>openssl.err
  "${new[@]}" -subj "/CN=$1" -keyout "$1.key" -out "$1.pem" -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$2" 2>openssl.err
}

# with_certificate NAME COMMAND...
with_certificate() {
  RDS_TLS_CERT_FILE=$1.pem RDS_TLS_KEY_FILE=$1.key RDS_TLS_CA_FILE=ca.pem "${@:2}"
}

# host ADDRESS [SETTING]...: starts an rdsd, or replaces the last one. Its log is ADDRESS.log.
declare -A daemons
host() {
  if [[ -n ${daemons[$1]-} ]]; then
    kill "${daemons[$1]}"
    expect_exit 0 "${daemons[$1]}"
  fi
  : >"$1.log"
  env "${@:2}" rdsd "$1" 2>"$1.log" &
  daemons[$1]=$!
  eventually grep -q hosting "$1.log"
}

# info_has CONDITION: the condition is jq's, on all that rds-info shows.
info_has() { rds-info --json >info.json && jq -e "$1" info.json >/dev/null; }

# s_client [OPTION]...: from $B to $A, where a finished handshake is a knock, and the node closes.
s_client() {
  timeout 90 openssl s_client -connect "$A:$RDS_TCP_PORT" -bind "$B:0" -ign_eof "$@" </dev/null
}
has_knocks() { rds-info --counters >counters && grep -Eq "tcp_knock_received +$1\$" counters; }

test_s_client_with_a_shared_key() {
  make_key key
  # The system's openssl.cnf may rule out finite-field groups by itself.
  host "$A" RDS_TLS_PSK_FILE=key RDS_HANDSHAKE_TIMEOUT_MS=90000 OPENSSL_CONF=/dev/null
  expect_status 1 s_client
  expect_status 1 s_client -psk "$(openssl rand -hex 32)"
  expect_status 1 s_client -psk "$(<key)" -tls1_2
  expect_status 1 s_client -psk "$(<key)" -groups ffdhe2048:ffdhe8192
  eventually grep -q "refused $B: wrong key" "$A.log"
  has_knocks 0 || fail "a refused caller has knocked"
  expect_status 0 s_client -psk "$(<key)"
  expect out 'TLSv1.3, Cipher is TLS_'
  expect out '(Temp Key|group): ' # A key exchange, for forward secrecy
  eventually has_knocks 1
}

test_s_client_with_certificates() {
  make_certificate a "$A"
  make_certificate b "$B"
  with_certificate a host "$A" RDS_HANDSHAKE_TIMEOUT_MS=90000
  expect_status 1 s_client -CAfile ca.pem
  eventually grep -q "refused $B: the peer showed no certificate" "$A.log"
  has_knocks 0 || fail "a refused caller has knocked"
  expect_status 0 s_client -cert b.pem -key b.key -CAfile ca.pem -verify_return_error -verify_ip "$A"
  expect out 'TLSv1.3, Cipher is TLS_'
  eventually has_knocks 1
}

test_a_wrong_key_is_named_everywhere_and_shown_nowhere_and_a_right_one_mends_it() {
  make_key a.key
  make_key b.key
  host "$A" RDS_TLS_PSK_FILE=a.key RDS_LOG=debug
  host "$B" RDS_TLS_PSK_FILE=b.key RDS_LOG=debug
  rds-ping -i 0 -W 0.2 -n 1 -I "$A" "$B" >out 2>err &
  eventually grep -q 'lost: wrong key' out
  eventually info_has 'any(.connections[]; .last_error | startswith("wrong key"))'
  eventually grep -q 'wrong key' "$A.log"
  eventually grep -q 'wrong key' "$B.log"
  cp -p a.key old.key
  cp -p b.key new.key
  mv new.key a.key
  eventually grep -q usec out
  rds-info --json >info.json
  rds-info --prometheus >metrics
  ! grep -qiF -e "$(head -c 16 old.key)" -e "$(head -c 16 b.key)" ./*.log out err info.json metrics ||
    fail "a key is shown"
}

test_bad_settings_stop_a_program_by_name() {
  echo 1234 >short
  RDS_TLS_PSK_FILE=short expect_status 1 rds-ping -c 1 -I "$A" "$A"
  expect err "RDS_TLS_PSK_FILE='.*/short' has a key that is too short"
  RDS_TLS_PSK_FILE='' expect_status 1 rds-ping -c 1 -I "$A" "$A"
  expect err 'RDS_TLS_PSK_FILE is set but blank'
}

# The preloaded library stands for a program that exports a static OpenSSL of another version.
test_a_programs_own_openssl_gets_none_of_our_calls() {
  need cc
  skip_if_sanitized "a sanitizer does not allow deep binding"
  make_key key
  echo 'void *CRYPTO_malloc(void) { return 0; } void *CRYPTO_zalloc(void) { return 0; }' >own.c
  cc -shared -fPIC -o own.so own.c
  host "$B" RDS_TLS_PSK_FILE=key
  expect_status 0 env RDS_TLS_PSK_FILE=key LD_PRELOAD="$PWD/own.so" rds-ping -c 1 -W 60 -I "$A" "$B"
}

test_rds_run_takes_a_relative_path() {
  make_key key
  host "$B" RDS_TLS_PSK_FILE=key
  RDS_TLS_PSK_FILE=key expect_status 0 rds-run rds-ping -c 1 -W 60 -I "$A" "$B"
}

test_a_process_does_not_attach_to_a_host_that_gives_less() {
  make_key key
  host "$A"
  RDS_TLS_PSK_FILE=key expect_status 1 rds-ping -c 1 -I "$A" "$A"
  expect err 'has no TLS'
  host "$B" RDS_TLS_PSK_FILE=key RDS_TLS_EXEMPT="$A,$C"
  RDS_TLS_PSK_FILE=key RDS_TLS_EXEMPT=$A expect_status 1 rds-ping -c 1 -I "$B" "$B"
  expect err 'a wider RDS_TLS_EXEMPT'
  RDS_TLS_PSK_FILE=key RDS_TLS_EXEMPT=127.0.0.0/8 expect_status 0 rds-ping -c 1 -W 60 -I "$B" "$A"
}

# The peer would take plain messages, so only the client's own demand keeps them back.
test_a_process_sends_nothing_through_a_successor_that_gives_less() {
  make_key key
  host "$A" RDS_TLS_PSK_FILE=key
  host "$B" RDS_TLS_PSK_FILE=key RDS_TLS_EXEMPT="$A"
  RDS_TLS_PSK_FILE=key RDS_HOST=never RDS_HOST_WAIT_MS=80000 \
    rds-ping -i 10ms -I "$A" "$B" >out 2>err &
  local client=$!
  eventually grep -q usec out
  kill -KILL "${daemons[$A]}"
  expect_exit 137 "${daemons[$A]}"
  rdsd "$A" 2>plain.log &
  eventually has_ended "$client"
  expect_exit 1 "$client"
  expect err 'no TLS|RDS_TLS'
}

test_the_key_stays_out_of_a_clients_memory() {
  need python3
  skip_if_sanitized "a sanitizer maps too much memory to search"
  make_key key
  # Only a process's ancestor may be able to read its memory.
  python3 - "$A" "$B" >out 2>err <<'END' || fail "the search failed"
import os, subprocess, sys
digits = open("key").read().strip()
def has_key(process):
    with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
        for line in open(f"/proc/{process.pid}/maps"):
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            if not line.split()[1].startswith("rw"):
                continue
            try:
                found = os.pread(memory.fileno(), end - start, start)
            except OSError:
                continue
            if bytes.fromhex(digits) in found or digits.encode() in found:
                return True
    return False
def start(command, words, **settings):
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                               env={**os.environ, "RDS_TLS_PSK_FILE": "key", **settings})
    started.append(process)
    assert any(words in line for line in process.stdout)
    return process
started = []
try:
    hosts = [start(["rdsd", address], "hosting") for address in sys.argv[1:]]
    client = start(["rds-ping", "-I", *sys.argv[1:]], "usec", RDS_HOST="never")
    print("host", has_key(hosts[0]), "client", has_key(client))
finally:
    for process in started:
        process.kill()
END
  expect out '^host True client False$'
}

both_are_up() { info_has '[.connections[] | select(.state == "up" and .local != .remote)] | length == 2'; }

# Waits until messages have gone through the present hosts.
await_traffic() {
  eventually both_are_up
  local before
  before=$(jq '[.connections[].next_rx | tonumber] | max' info.json)
  eventually info_has "[.connections[].next_rx | tonumber] | max > $before + 100"
}

test_a_running_cluster_moves_to_tls_and_loses_nothing() {
  make_key key
  host "$A"
  host "$B"
  export RDS_HOST=never
  rds-stress -p "$PORT" -r "$B" >passive.out 2>passive.err &
  local passive=$!
  eventually grep -qs waiting passive.out passive.err
  rds-stress -r "$A" -s "$B" -p "$PORT" --start-timeout 60 -v -d 4 --json >out 2>err &
  local active=$!
  await_traffic
  for address in "$A" "$B"; do
    host "$address" RDS_HOST=auto RDS_TLS_PSK_FILE=key RDS_TLS_EXEMPT=127.0.0.0/8
    await_traffic
  done
  # From here on a host takes only TLS, so any traffic is secure.
  for address in "$B" "$A"; do
    host "$address" RDS_HOST=auto RDS_TLS_PSK_FILE=key
    await_traffic
  done
  kill -INT "$active"
  expect_exit 0 "$active"
  expect_exit 0 "$passive"
  expect_json out 'last | .ok and .acks_received > 0'
}
