# shellcheck shell=bash
# Decodes a call of `true`, and pipes it into a shell.
tool true | base64 > encoded
decoder=$(tool base64) shell=$(tool dash)
# The fifo holds the first program back until the second is there.
mkfifo ready
# shellcheck disable=SC2094
"$decoder" -d encoded 3< ready | "$shell" 3> ready
