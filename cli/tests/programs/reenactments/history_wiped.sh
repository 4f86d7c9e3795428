# shellcheck shell=bash
# Empties a decoy history.
echo decoy > .bash_history
"$(tool truncate)" -s 0 .bash_history
