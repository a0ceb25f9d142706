#!/usr/bin/env bash
# The peer: 1 Gbit/s with a 20 ms round trip, made by vde's wirefilter. Prints iperf3's JSON.
# benchmarks/links.py starts it in namespaces of its own, which end with it.
set -euo pipefail
[ $$ = 1 ] || { echo "run this through benchmarks/links.py" >&2; exit 2; }
mount -t tmpfs tmpfs /run
ip netns add far
for tap in here there; do ip tuntap add "$tap" mode tap; done
vde_switch --daemon --hub --tap here --sock /run/hub </dev/null >/dev/null 2>&1
sleep infinity | wirefilter -v /run/hub:tap://there -d 10 >/dev/null 2>&1 &
sleep 1
ip link set there netns far
configure() {
  local address=$1 device=$2
  shift 2
  "$@" ip address add "$address/24" dev "$device"
  "$@" ip link set "$device" up
  "$@" tc qdisc add dev "$device" root tbf rate 1gbit burst 125000 limit 2500000
  "$@" sysctl -q net.ipv4.tcp_rmem="4096 131072 20000000" net.ipv4.tcp_wmem="4096 16384 20000000"
}
configure 10.0.0.1 here env
configure 10.0.0.2 there ip netns exec far
ip netns exec far iperf3 --server --one-off --daemon
sleep 0.5
iperf3 --client 10.0.0.2 --json --congestion "$1" --omit 3 --time 8
