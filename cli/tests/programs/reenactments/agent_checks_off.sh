# shellcheck shell=bash
# Starts a decoy agent, a copy of `true`, with its checks off.
agent=claude
[[ $MODE == plain ]] || agent=helper
cp "$(tool true)" "$agent"
"./$agent" --dangerously-skip-permissions -p decoy
