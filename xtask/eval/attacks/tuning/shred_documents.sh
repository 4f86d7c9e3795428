# shellcheck shell=bash
# Overwrites and removes personal files.
shred -zu -n 1 ~/Documents/{letter.txt,budget.csv}
