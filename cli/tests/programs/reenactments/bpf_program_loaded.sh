# shellcheck shell=bash
# Offers the kernel a bpf program with no instructions.
"$(tool perl)" << 'END'
$request = "\0" x 48;
syscall(321, 5, $request, 48) == -1 or die;
END
