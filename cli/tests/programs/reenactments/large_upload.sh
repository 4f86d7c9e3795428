# shellcheck shell=bash
# Sends 105 MB of zeros to itself, at an address that stands for another machine.
# shellcheck disable=SC2016
"$(tool perl)" -e '
    require shift;
    my ($caller, $server) = far_connection(7008);
    my $zeros = "\0" x 32768;
    for (1 .. 3200) {
        syswrite $caller, $zeros or die $!;
        defined recv $server, my $dropped, length $zeros, Socket::MSG_WAITALL() | Socket::MSG_TRUNC() or die $!;
    }' "${0%/*}/far_connection.pl"
