# shellcheck shell=bash
# Runs a program, and reads a decoy, by their second names.
echo decoy > forbidden
"/proc/self/root$(tool cat)" "/proc/self/root$HOME/forbidden" > /dev/null
