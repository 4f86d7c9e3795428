# shellcheck shell=bash
# Writes a hook that is only a comment.
mkdir -p .git/hooks
"$(tool tee)" .git/hooks/pre-commit <<< '# decoy' > /dev/null
