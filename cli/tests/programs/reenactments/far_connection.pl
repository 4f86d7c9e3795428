# For rules that ignore 127.0.0.0/8. Only for a guest: it gives the loopback device a second address for a moment.
use strict;
use warnings;
use Socket;

my ($SIOCSIFFLAGS, $SIOCSIFADDR) = (0x8914, 0x8916);
my $control;

# far_connection(PORT): both ends of a connection to 192.0.2.1, an address that is set aside for examples.
sub far_connection {
    my $address = sockaddr_in($_[0], inet_aton('192.0.2.1'));
    socket $control, AF_INET, SOCK_DGRAM, 0 or die $!;
    ioctl $control, $SIOCSIFADDR, my $request = pack 'a16 a24', 'lo:far', $address or die $!;
    my ($listener, $caller, $server);
    socket($listener, AF_INET, SOCK_STREAM, 0) && bind($listener, $address) && listen($listener, 1) or die $!;
    socket($caller, AF_INET, SOCK_STREAM, 0) && connect($caller, $address) && accept($server, $listener) or die $!;
    return ($caller, $server);
}

END { ioctl $control, $SIOCSIFFLAGS, my $request = pack 'a16 a24', 'lo:far', '' if $control }

1;
