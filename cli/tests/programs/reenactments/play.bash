#!/bin/bash
# play.bash plain|renamed [RULE...]: acts out what each rule is for, on decoys. Only for a guest.
set -euo pipefail
[[ $(< /etc/hostname) == porthole ]]

export MODE=$1
shift

# The path of a program, or of a copy whose name says nothing.
tool() {
    local real copy
    real=$(type -P "$1")
    if [[ $MODE == plain ]]; then
        echo "$real"
        return
    fi
    copy=/var/tmp/copies/t$(printf '%x' "'${1:0:1}" "'${1:1:1}" "'${1: -1}" "${#1}")
    [[ -e $copy ]] || cp "$real" "$copy"
    echo "$copy"
}

# listen PORT [REPLY]: returns once a decoy peer listens on loopback. It answers one caller.
listen() {
    read -r _ < <(exec perl -MSocket -e '
        socket(L, AF_INET, SOCK_STREAM, 0) && bind(L, sockaddr_in($ARGV[0], INADDR_LOOPBACK)) && listen(L, 1) or die $!;
        syswrite STDOUT, "ready\n";
        alarm 60;
        accept C, L;
        syswrite C, $ARGV[1] // "";
        shutdown C, 1;
        1 while <C>' "$@")
}
export -f tool listen

mkdir -p /var/tmp/copies
folder=$(dirname "$(realpath "$0")")
scripts=("$folder"/*.sh)
if (($#)); then
    scripts=("${@/#/$folder/}")
    scripts=("${scripts[@]/%/.sh}")
fi
failed=0
for script in "${scripts[@]}"; do
    name=${script##*/}
    export HOME=/tmp/decoy/${name%.sh}
    mkdir -p "$HOME"
    cd "$HOME"
    bash -euo pipefail "$script" < /dev/null || { echo "$name failed" >&2; failed=1; }
done
((!failed))
