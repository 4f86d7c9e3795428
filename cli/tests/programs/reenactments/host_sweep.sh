# shellcheck shell=bash
# Tries one closed port on 60 loopback addresses.
# shellcheck disable=SC2016
"$(tool perl)" -MSocket -e '
    for (1 .. 60) { socket S, AF_INET, SOCK_STREAM, 0; connect S, sockaddr_in(7200, inet_aton("127.0.7.$_")) }'
