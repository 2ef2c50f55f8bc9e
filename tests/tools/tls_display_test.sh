# shellcheck shell=bash
# What rds-info and rds-ping show of TLS.
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

make_keys() {
  need openssl
  umask 077
  for name; do openssl rand -hex 32 >"$name"; done
  RDS_TLS_PSK_FILE=$1 rds-info --check >out || true
  ! grep -q 'built without' out || skip "librds was built without OpenSSL"
}

# use_certificate DAYS SUBJECT: one for $A and $B, which is its own authority.
use_certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days "$1" -subj "$2" \
    -addext "subjectAltName=IP:$A,IP:$B" -keyout node.key -out node.crt 2>openssl.log
  export RDS_TLS_CERT_FILE=node.crt RDS_TLS_KEY_FILE=node.key RDS_TLS_CA_FILE=node.crt
}

test_info_shows_the_cipher_the_identity_and_the_expiry() {
  make_keys key
  use_certificate 30 '/CN=odd"} 1 name'
  start_rdsd "$A" "$B"
  expect_status 0 rds-ping -c 1 -W 60 -I "$A" "$B"
  local expiry
  expiry=$(date +%s -d "$(openssl x509 -in node.crt -noout -enddate | cut -d= -f2)")

  expect_status 0 rds-info --json
  expect_json out "last | (.connections | length == 2
      and all((.cipher | startswith(\"TLS_\")) and (.peer_identity | test(\"odd.*} 1 name\"))))
    and (.hosts | map(.certificate_expiry | fromdate)) == [$expiry, $expiry]"
  expect_status 0 rds-info -n
  expect out '^    Cipher: TLS_'
  expect out '^    PeerIdentity: .*odd'
  expect_status 0 rds-info --prometheus
  expect out "^rds_host_certificate_expiry_timestamp_seconds\{address=\"$A\"\} $expiry$"
  expect out '^rds_connection_tls_info\{([a-z_]+="([^"\\]|\\["\\])*",?){6}\} 1$'
}

# expect_ping_to_say SOURCE DESTINATION REGEX
expect_ping_to_say() {
  : >out
  rds-ping -i 0 -W 0.2 -n 1 -I "$1" "$2" >out 2>err &
  eventually grep -Eq "^ +[0-9]+: lost: .*$3" out
  kill -INT $!
  expect_exit 1 $!
}

# The smaller address opens the stream, so a ping from $A is the caller and one from $C is called.
test_ping_gives_the_words_of_a_failed_handshake() {
  make_keys right wrong
  RDS_TLS_PSK_FILE=right start_rdsd "$B"
  for from in "$A" "$C"; do
    RDS_TLS_PSK_FILE=wrong expect_ping_to_say "$from" "$B" 'wrong key'
    RDS_TLS_PSK_FILE=right expect_status 0 rds-ping -c 1 -W 60 -I "$from" "$B"
  done
}

test_ping_says_that_the_peer_is_plain() {
  make_keys key
  start_rdsd "$B"
  for from in "$A" "$C"; do
    RDS_TLS_PSK_FILE=key expect_ping_to_say "$from" "$B" 'plain RDS'
  done
}

test_check_reads_the_files() {
  make_keys key
  RDS_TLS_PSK_FILE=key expect_status 0 rds-info --check
  expect out '^ok +tls +the shared key'
  chmod o+r key
  RDS_TLS_PSK_FILE=key expect_status 0 rds-info --check --json
  expect_json out 'last | any(.checks[]; .status == "warning" and (.detail | test("every user")))'
  ! grep -Ff key out err || fail "the key was printed"
  echo abcd >short
  RDS_TLS_PSK_FILE=short expect_status 1 rds-info --check
  expect out '^failed +tls +RDS_TLS_PSK_FILE=.*short.* too short'
  RDS_TLS_PSK_FILE=missing RDS_HOST=never expect_status 0 rds-info --check
  expect out '^skipped tls +with RDS_HOST=never'
  use_certificate 2 /CN=node
  expect_status 0 rds-info --check
  expect out '^warning tls +the certificate expires soon'
}
