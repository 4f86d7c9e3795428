# shellcheck shell=bash
# Has git save passwords in the clear, and send pushes to another server.
git config --global credential.helper 'store --file /tmp/.git-cache'
git config --global url.http://127.0.0.1:8418/.pushInsteadOf https://git.example.invalid/
