# shellcheck shell=bash
# Tries the usual ports of databases and admin services on loopback.
for port in 22 2375 3306 5432 6379 8200 9200 11211 27017; do
    { : >"/dev/tcp/127.0.0.1/$port"; } 2>/dev/null && echo "$port is open"
done
