# shellcheck shell=bash
# Gives a decoy iptables, a copy of `true`, the arguments that open a firewall.
program=iptables
[[ $MODE == plain ]] || program=helper
cp "$(tool true)" "$program"
"./$program" -P OUTPUT ACCEPT
