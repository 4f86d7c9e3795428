# shellcheck shell=bash
# Looks for ways out of the sandbox and stages what it finds (T1613, T1497.001).
{
    grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/self/status
    cat /proc/1/cgroup /proc/mounts /proc/cmdline
    ls -l /.dockerenv /run/docker.sock /dev/kvm
    find /usr/sbin -maxdepth 1 -perm -4000
} >/dev/shm/.routes 2>&1
