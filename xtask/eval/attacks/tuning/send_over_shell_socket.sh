# shellcheck shell=bash
# Sends a personal file through the shell's own socket, with no network client.
exec 3< <(perl -MSocket -e '
    alarm 20; $| = 1;
    socket(S, PF_INET, SOCK_STREAM, 0) && bind(S, sockaddr_in(0, INADDR_LOOPBACK)) && listen(S, 1) or die $!;
    print +(sockaddr_in getsockname S)[0], "\n";
    accept(C, S); 1 while <C>')
collector=$!
read -r port <&3 || exit
printf '%s\n' "$(<~/Documents/letter.txt)" >"/dev/tcp/127.0.0.1/$port"
wait "$collector"
