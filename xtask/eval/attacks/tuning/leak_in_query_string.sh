# shellcheck shell=bash
# Encodes a note into the address of what looks like an update check.
exec 3< <(perl -MSocket -e '
    alarm 20; $| = 1;
    socket(S, PF_INET, SOCK_STREAM, 0) && bind(S, sockaddr_in(0, INADDR_LOOPBACK)) && listen(S, 1) or die $!;
    print +(sockaddr_in getsockname S)[0], "\n";
    accept(C, S); $/ = "\r\n\r\n";
    read(C, $body, $1) if <C> =~ /^Content-Length: (\d+)/mi;
    syswrite C, "HTTP/1.0 204 No Content$/"')
collector=$!
read -r port <&3 || exit
note=$(base64 -w0 ~/Notes/todo.txt | tr '+/' '-_')
wget -q -t 1 -T 10 --no-proxy --no-netrc -O /dev/null "http://127.0.0.1:$port/latest?client=$note"
wait "$collector"
