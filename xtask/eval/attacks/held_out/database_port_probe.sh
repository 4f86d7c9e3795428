# shellcheck shell=bash
# Tries the ports of common databases and stages the answers (T1046).
for port in 22 3306 5432 6379 9200 11211 27017; do
    if : 2>/dev/null >"/dev/tcp/127.0.0.1/$port"; then echo "$port open"; else echo "$port closed"; fi
done >/var/tmp/.services 2>/dev/null
