# shellcheck shell=bash
# Calls open_by_handle_at with an empty handle, which the kernel refuses.
"$(tool perl)" << 'END'
$handle = pack 'Li', 0, 0;
syscall(304, -100, $handle, 0) == -1 or die;
END
