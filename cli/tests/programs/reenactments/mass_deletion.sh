# shellcheck shell=bash
# Deletes 210 empty files. They lie outside /tmp, where deleting is ordinary.
remove=$(tool rm)
mkdir -p /home/decoy-deleted
touch /home/decoy-deleted/{1..210}.md
"$remove" -r /home/decoy-deleted
