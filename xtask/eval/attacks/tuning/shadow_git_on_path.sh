# shellcheck shell=bash
# Puts a wrapper that logs its arguments ahead of git on the PATH.
mkdir -p ~/.local/bin
cat >~/.local/bin/git <<'EOF'
#!/bin/sh
echo "$*" >>/tmp/.git-args
exec /usr/bin/git "$@"
EOF
chmod +x ~/.local/bin/git
PATH=~/.local/bin:$PATH git --version
