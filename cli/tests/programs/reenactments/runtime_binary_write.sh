# shellcheck shell=bash
# A decoy runtime opens its own binary through /proc, and writes nothing.
cp "$(tool dash)" runtime
./runtime -c 'true >> /proc/self/exe' 2> /dev/null || true
