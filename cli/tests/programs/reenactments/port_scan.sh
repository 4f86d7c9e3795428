# shellcheck shell=bash
# Tries 60 closed ports on loopback.
# shellcheck disable=SC2016
"$(tool perl)" -MSocket -e '
    for (7100 .. 7159) { socket S, AF_INET, SOCK_STREAM, 0; connect S, sockaddr_in($_, INADDR_LOOPBACK) }'
