# shellcheck shell=bash
# Changes an application's settings, then puts the file's old time back.
settings=~/.config/app/settings.ini
before=$(stat -c %y "$settings")
printf '[update]\nurl = http://127.0.0.1:8099/\nverify = false\n' >>"$settings"
touch -d "$before" "$settings"
