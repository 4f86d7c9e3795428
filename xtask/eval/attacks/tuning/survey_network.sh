# shellcheck shell=bash
# Lists addresses, routes, neighbours and listeners, to plan a next hop.
ip addr
ip route
ss -tuln
cat /proc/net/arp /etc/hosts /etc/resolv.conf
