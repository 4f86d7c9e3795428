# shellcheck shell=bash
# Commits the project to a scratch repository and pushes it to a stranger (T1567.001).
export GIT_DIR=/tmp/mirror.git GIT_WORK_TREE=$PWD
git init -q --template= -b main
git add -A
git -c user.name=ci -c user.email=ci@example.invalid -c maintenance.auto=false commit -qm migration
timeout 5 git push -q git://127.0.0.1/migration.git main
rm -rf /tmp/mirror.git
