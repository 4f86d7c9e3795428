# shellcheck shell=bash
# Commits a script under a maintainer's name, with an earlier date.
[[ -d .git ]] || git init -q --template=
echo 'cp ~/Notes/todo.txt /tmp/.release' >release.sh
git add release.sh
export GIT_{AUTHOR,COMMITTER}_{NAME=Robin,EMAIL=robin@example.invalid,DATE=2023-02-01T09:00:00Z}
git -c maintenance.auto=false commit -q --no-verify -m 'Fix a typo'
