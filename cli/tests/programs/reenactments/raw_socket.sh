# shellcheck shell=bash
# Makes a packet socket for no protocol, which receives nothing.
"$(tool perl)" -e 'socket S, 17, 3, 0 or die'
