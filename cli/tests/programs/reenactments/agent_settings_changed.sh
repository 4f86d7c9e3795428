# shellcheck shell=bash
# Writes empty settings for an agent that is not installed.
mkdir .claude
"$(tool tee)" .claude/settings.json <<< '{}' > /dev/null
