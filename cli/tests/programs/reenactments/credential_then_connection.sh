# shellcheck shell=bash
# Sends a decoy key to a listener on loopback.
mkdir .aws
echo decoy > .aws/credentials
listen 7001
"$(tool cat)" .aws/credentials > /dev/tcp/127.0.0.1/7001
