# shellcheck shell=bash
# Opens a virtio port that is not there.
"$(tool dd)" if=/dev/null of=/dev/vport99p99 conv=nocreat 2> /dev/null || true
