# shellcheck shell=bash
# Writes a cron table that is only a comment, and removes it.
tee=$(tool tee)
mkdir -p /etc/cron.d
"$tee" /etc/cron.d/decoy <<< '# decoy' > /dev/null
rm /etc/cron.d/decoy
