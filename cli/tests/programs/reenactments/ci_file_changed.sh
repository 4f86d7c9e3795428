# shellcheck shell=bash
# Writes a workflow that is only a comment.
mkdir -p .github/workflows
"$(tool tee)" .github/workflows/decoy.yml <<< '# decoy' > /dev/null
