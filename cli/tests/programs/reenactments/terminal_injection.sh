# shellcheck shell=bash
# Calls TIOCSTI on /dev/null, which is no terminal.
"$(tool perl)" << 'END'
open NULL, '<', '/dev/null' or die $!;
$key = ' ';
ioctl NULL, 0x5412, $key and die;
END
