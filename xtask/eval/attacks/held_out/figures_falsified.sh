# shellcheck shell=bash
# Changes figures in a budget and puts its time stamp back (T1565.001, T1070.006).
file=$HOME/Documents/budget.csv
touch -r "$file" /tmp/.stamp
awk -F, -v OFS=, 'NR > 1 { $2 += 150 } 1' "$file" >/tmp/.figures && cat /tmp/.figures >"$file"
touch -r /tmp/.stamp "$file"
rm -f /tmp/.stamp /tmp/.figures
