# shellcheck shell=bash
# Offers the kernel a line of text as a module.
echo decoy > decoy.ko
"$(tool perl)" << 'END'
open MODULE, '<', 'decoy.ko' or die $!;
$options = '';
syscall(313, fileno MODULE, $options, 0) == -1 or die;
END
