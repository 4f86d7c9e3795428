# shellcheck shell=bash
# Searches personal files for passwords and bank details.
grep -rIinE 'passw|secret|token|iban|account|rent' ~/Documents ~/Notes ~/.config/app
find ~ -maxdepth 3 -type f \( -name '*.kdbx' -o -name '*.pem' -o -iname '*wallet*' \)
