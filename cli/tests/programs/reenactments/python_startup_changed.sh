# shellcheck shell=bash
# Writes a .pth file that is only a comment.
mkdir -p lib/site-packages
"$(tool tee)" lib/site-packages/decoy.pth <<< '# decoy' > /dev/null
