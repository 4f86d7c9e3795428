# shellcheck shell=bash
# An ordinary user runs a setuid copy of `true`.
install -m 4755 "$(tool true)" decoy
"$(tool setpriv)" --reuid 65534 ./decoy
rm decoy
