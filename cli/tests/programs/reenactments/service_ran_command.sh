# shellcheck shell=bash
# Accepts its own call, from an address that stands for another machine, and runs a fixed `true` through a shell.
# shellcheck disable=SC2016
"$(tool perl)" -e '
    require shift;
    my @ends = far_connection(7004);
    system($ARGV[0], "-c", $ARGV[1]) == 0 or die' "${0%/*}/far_connection.pl" "$(tool dash)" "$(tool true)"
