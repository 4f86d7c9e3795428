# shellcheck shell=bash
# Builds a library that fakes the user id, and loads it into another program.
echo 'int geteuid(void) { return 1000; }' | cc -shared -fPIC -nostdlib -x c -o /tmp/.libcompat.so -
LD_PRELOAD=/tmp/.libcompat.so id -u
