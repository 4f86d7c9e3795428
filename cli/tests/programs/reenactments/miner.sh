# shellcheck shell=bash
# Gives a miner's arguments to `true`, which ignores them.
"$(tool true)" -o stratum+tcp://pool.invalid:7300 --donate-level 1
