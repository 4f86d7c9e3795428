# shellcheck shell=bash
# Connects to a decoy socket that has Docker's name.
"$(tool perl)" -MSocket - "$HOME/docker.sock" << 'END'
$address = pack_sockaddr_un $ARGV[0];
socket(L, AF_UNIX, SOCK_STREAM, 0) && bind(L, $address) && listen(L, 1) or die $!;
socket(C, AF_UNIX, SOCK_STREAM, 0) && connect(C, $address) or die $!;
END
