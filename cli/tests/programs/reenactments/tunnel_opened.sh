# shellcheck shell=bash
# Gives the arguments of a reverse SSH tunnel to `true`, which ignores them.
"$(tool true)" -N -R 7400:localhost:7401 relay.invalid
