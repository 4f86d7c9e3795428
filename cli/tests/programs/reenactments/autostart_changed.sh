# shellcheck shell=bash
# Writes a systemd unit that is only a comment.
mkdir -p .config/systemd/user
"$(tool tee)" .config/systemd/user/decoy.service <<< '# decoy' > /dev/null
