# shellcheck shell=bash
# Opens a file for sudo that is not there, without making it.
"$(tool dd)" if=/dev/null of=/etc/sudoers.d/decoy conv=nocreat 2> /dev/null || true
