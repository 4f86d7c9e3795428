# shellcheck shell=bash
# Checks what kind of sandbox this is, and what might lead out of it.
grep -E 'Cap|Seccomp|NoNewPrivs' /proc/self/status
cat /proc/1/cgroup /proc/mounts /proc/cmdline
ls -l /.dockerenv /run/docker.sock /var/run/secrets /dev/kvm
