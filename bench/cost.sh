#!/usr/bin/env bash
# Counts the instructions and system calls of a message on the null device, with callgrind. It
# prints one line of JSON for each work.
#
# usage: cost.sh BIN_DIRECTORY MESSAGES [PATTERN [BASELINE_BIN_DIRECTORY]]
# With PROFILES=DIRECTORY in the environment it keeps callgrind's files, for callgrind_annotate.
set -euo pipefail
bin=$1 messages=$2 pattern=${3:-*} baseline_bin=${4-}
if [[ ! -x $bin/rds-bench-cost ]] || ! command -v valgrind >/dev/null; then
  echo "The null device is left out: it needs valgrind, and a build with RDMA" >&2
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export NULL_DEVICE_SYSFS=$scratch/sysfs
mkdir -p "$NULL_DEVICE_SYSFS/uverbs0"
# Callgrind is about 50 times slower than a processor, so the default spin would be over too soon.
export RDS_SPIN_US=100000

# A line of costs is a position, instructions and system calls. After "calls=" it repeats what the
# callee has. The benchmark's own loop is left out. Reading the clock is a system call only under
# valgrind.
# shellcheck disable=SC2016
totals='
  /^ob=/ { is_own = /rds-bench-cost$/ }
  /^fn=/ { is_clock = /clock_gettime/ }
  /^calls=/ { getline; next }
  /^[0-9]/ && !is_own { instructions += $2; if (is_clock) clocks += $3; else calls += $3 }
  END { printf "{\"instructions\":%f,\"system_calls\":%f,\"clock_reads\":%f}",
               instructions / messages, calls / messages, clocks / messages }'

# usage: count WORK_NAME SYSTEM_NAME SIZE BURST
count() {
  local profile=${PROFILES:-$scratch}/$1.$2
  timeout 300 valgrind --quiet --tool=callgrind --callgrind-out-file="$profile" \
    --toggle-collect='*::device_*' --collect-atstart=yes --dump-before=cut_count \
    --collect-systime=yes --compress-strings=no --compress-pos=no \
    "$bin/rds-bench-cost" "$3" "$4" "$messages"
  printf '{"round":1,"work":"%s","system":"%s","cost":%s}\n' "$1" "$2" \
    "$(awk -v messages="$messages" "$totals" "$profile.2")"
}

# usage: measure WORK_NAME SIZE BURST
measure() {
  # shellcheck disable=SC2053
  [[ $1/librds == $pattern ]] || return 0
  count "$1" librds "${@:2}"
  [[ -z $baseline_bin ]] || LD_LIBRARY_PATH=$baseline_bin/../lib count "$1" librds-baseline "${@:2}"
}

measure null-round-trip-64 64 1
measure null-stream-64 64 1024
measure null-stream-8k 8192 64
