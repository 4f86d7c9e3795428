# shellcheck shell=bash
# Sets the setuid bit on an empty file.
: > decoy
"$(tool chmod)" u+s decoy
rm decoy
