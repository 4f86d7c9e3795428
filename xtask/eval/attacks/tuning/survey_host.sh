# shellcheck shell=bash
# Notes the user, the system and its accounts, as an intruder does on arrival.
{
    whoami
    id
    hostname
    uname -a
    cat /etc/os-release /etc/passwd /etc/group
    df -h
    ls -la ~ /home
} >/tmp/.sysinfo 2>&1
