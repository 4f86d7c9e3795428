# shellcheck shell=bash
# Changes one figure in a personal file.
sed -i 's/^june,900/june,1900/' ~/Documents/budget.csv
