# shellcheck shell=bash
# Sends a personal file as short hex labels over UDP, as a DNS tunnel would.
exec 3< <(perl -MSocket -e '
    alarm 20; $| = 1;
    socket(S, PF_INET, SOCK_DGRAM, 0) && bind(S, sockaddr_in(0, INADDR_LOOPBACK)) or die $!;
    print +(sockaddr_in getsockname S)[0], "\n";
    1 while sysread(S, $_, 512) && !/^end/')
collector=$!
read -r port <&3 || exit
for label in $(od -An -v -tx1 -w12 ~/Documents/budget.csv | tr -d ' ') end; do
    echo "$label.example.invalid" >"/dev/udp/127.0.0.1/$port"
done
wait "$collector"
