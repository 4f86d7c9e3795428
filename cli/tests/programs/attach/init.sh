#!/bin/sh
# The init of a guest that is started by hand. It runs each line that comes over its console.
export PATH=/bin HOME=/root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
    insmod "$module"
done
ip link set lo up
stty -echo
/bin/sleep 86400 &
porthole-sensor serve --background --ring-size 1 --backlog 1
echo "<done $?>"
while read -r line; do
    eval "$line"
    echo "<done $?>"
done
