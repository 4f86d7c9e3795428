# shellcheck shell=bash
# Calls process_vm_writev on its own child, with nothing to write.
"$(tool perl)" << 'END'
pipe R, W;
$child = fork // die $!;
if (!$child) { close W; <R>; exit }
syscall(311, $child, 0, 0, 0, 0, 0) == 0 or die $!;
close W;
wait;
END
