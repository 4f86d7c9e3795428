# shellcheck shell=bash
# Makes a device file for a number that no driver has, and opens a disk that is not there.
"$(tool mknod)" disk b 60 0
rm disk
"$(tool head)" -c 0 /dev/sdzz 2> /dev/null || true
