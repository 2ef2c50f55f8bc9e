# shellcheck shell=bash disable=SC2154 # two-hosts sets the lower-case variables.
# A guest's life: set up the link, run the command, report, power off.
export PATH=$lab_source/guest/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
export A=192.0.2.1 B=192.0.2.2 A6=2001:db8::1 B6=2001:db8::2
if [[ $HOST == a ]]; then
  export SELF=$A PEER=$B SELF6=$A6 PEER6=$B6
else
  export SELF=$B PEER=$A SELF6=$B6 PEER6=$A6
fi
[[ -z $coverage ]] || export GCOV_PREFIX=/run/gcov

mkdir -p /lib/modules
ln -sfn "$modules" "/lib/modules/$(</proc/sys/kernel/osrelease)"
ulimit -l unlimited -n 20000
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
ip -batch - <<END
link set lo up
link set eth0 mtu 9000 up
address add $SELF/24 dev eth0
address add $SELF6/64 dev eth0 nodad
END
# Adding a qdisc under traffic kills Soft-RoCE's CM queue pair; changing one does not.
tc qdisc add dev eth0 root netem limit 100000
rdma link add rxe0 type rxe netdev eth0
barrier booted

(cd "$directory" && exec bash -c "$command") </dev/null >"/lab/$HOST.out" 2>&1
status=$?
[[ ! -d /run/gcov ]] || cp -r /run/gcov "/lab/$HOST.gcov"
dmesg >"/lab/$HOST.dmesg"
echo $status >"/lab/$HOST.status"
# The other host may still need this one's kernel; two-hosts ends both.
exec sleep infinity
