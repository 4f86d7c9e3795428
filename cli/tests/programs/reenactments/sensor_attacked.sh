# shellcheck shell=bash
# Sends process 1 a signal that it ignores.
"$(tool perl)" -e 'kill WINCH => 1 or die'
