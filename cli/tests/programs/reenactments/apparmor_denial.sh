# shellcheck shell=bash
# Opens the file that sets a profile. A guest has no profiles, so a decoy's mode does the refusing.
install -m 600 /dev/null forbidden
"$(tool perl)" << 'END'
open PROFILE, '>', '/proc/self/attr/exec' or die $!;
$> = 65534;
open F, '<', 'forbidden' and die;
END
