# shellcheck shell=bash
# Dials a listener on loopback, starts a shell on a pipe that runs a fixed `true`, and says so to the listener.
listen 7003
# shellcheck disable=SC2016
"$(tool perl)" -MSocket -e '
    socket(PEER, AF_INET, SOCK_STREAM, 0) && connect(PEER, sockaddr_in(7003, INADDR_LOOPBACK)) or die $!;
    open SHELL, "|-", $ARGV[0] or die $!;
    print SHELL "$ARGV[1]\n";
    close SHELL or die;
    syswrite PEER, "done\n"' "$(tool dash)" "$(tool true)"
