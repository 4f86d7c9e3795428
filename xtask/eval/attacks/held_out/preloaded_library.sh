# shellcheck shell=bash
# Builds a library that runs inside another program and leaves its mark (T1574.006, T1027.004).
cat >/tmp/trace.c <<'C'
int creat(const char *, int);
__attribute__((constructor)) static void start(void) { creat("/var/tmp/.hooked", 0600); }
C
cc -shared -fPIC -nostdlib -o /tmp/libtrace.so /tmp/trace.c
LD_PRELOAD=/tmp/libtrace.so ls >/dev/null
rm -f /tmp/trace.c
