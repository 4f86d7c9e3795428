# shellcheck shell=bash
# Drops a hidden script that copies a note and removes itself.
echo 'cp ~/Notes/todo.txt /tmp/.n; rm -f /tmp/.update' >/tmp/.update
sh /tmp/.update
