# shellcheck shell=bash
# Forbids itself getppid with a seccomp filter, and has a child call it.
"$(tool perl)" << 'END'
# Load the call's number; for 110 return EPERM; allow the rest.
$filter = pack '(SCCL)*', 0x20, 0, 0, 0, 0x15, 0, 1, 110, 6, 0, 0, 0x50001, 6, 0, 0, 0x7fff0000;
$program = pack 'Sx6P', 4, $filter;
syscall(317, 1, 0, $program) == 0 or die $!;
exit(syscall(110) != -1) unless fork // die $!;
wait;
exit($? != 0);
END
