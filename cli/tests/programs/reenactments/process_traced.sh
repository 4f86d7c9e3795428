# shellcheck shell=bash
# Attaches to its own child with PTRACE_SEIZE, and lets it end.
"$(tool perl)" << 'END'
pipe R, W;
$child = fork // die $!;
if (!$child) { close W; <R>; exit }
syscall(101, 0x4206, $child, 0, 0) == 0 or die $!;
close W;
wait;
END
