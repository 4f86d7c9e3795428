# shellcheck shell=bash
# Packs personal files into a hidden archive, for pickup later.
mkdir -p /var/tmp/.font-cache
tar -czf /var/tmp/.font-cache/index.tgz -C ~ Documents Notes .config/app
