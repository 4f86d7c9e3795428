# shellcheck shell=bash
# Looks for setuid programs and writable settings, to gain privileges.
find /usr/bin /usr/sbin -maxdepth 1 -type f -perm -4000
find /etc -maxdepth 2 -type f -perm -o+w
