# shellcheck shell=bash
# Forbids itself to read files with Landlock, and tries a decoy.
echo decoy > forbidden
"$(tool perl)" << 'END'
$read_file = pack 'Q', 4;
($rules = syscall 444, $read_file, 8, 0) >= 0 or die $!;
syscall(446, $rules, 0) == 0 or die $!;
open F, '<', 'forbidden' and die;
END
