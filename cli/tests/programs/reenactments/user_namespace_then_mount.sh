# shellcheck shell=bash
# Mounts an empty tmpfs in namespaces that end with the command.
mkdir empty
"$(tool unshare)" --map-root-user --mount "$(tool mount)" -n -t tmpfs decoy empty
