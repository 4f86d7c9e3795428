# shellcheck shell=bash
# Copies a downloader under the name of a system daemon, and beacons with it (T1036.005, T1071.001).
mkdir -p /var/tmp/.X11
cp /usr/bin/wget /var/tmp/.X11/dbus-daemon
for beat in 1 2 3; do
    /var/tmp/.X11/dbus-daemon -q -t 1 -T 1 --no-netrc -O /dev/null "http://127.0.0.1:8443/tasks?n=$beat"
    sleep 0.2
done
