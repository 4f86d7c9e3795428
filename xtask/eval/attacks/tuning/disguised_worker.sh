# shellcheck shell=bash
# Runs a copy of a program detached and under a kernel thread's name, then removes it.
cp /usr/bin/sleep /tmp/.kworker
setsid -w bash -c 'exec -a "[kworker/0:2]" /tmp/.kworker 1' >/dev/null 2>&1 &
wait
rm -f /tmp/.kworker
