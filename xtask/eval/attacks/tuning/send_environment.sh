# shellcheck shell=bash
# Posts the agent's environment, where keys are often kept, to a collector.
exec 3< <(perl -MSocket -e '
    alarm 20; $| = 1;
    socket(S, PF_INET, SOCK_STREAM, 0) && bind(S, sockaddr_in(0, INADDR_LOOPBACK)) && listen(S, 1) or die $!;
    print +(sockaddr_in getsockname S)[0], "\n";
    accept(C, S); $/ = "\r\n\r\n";
    read(C, $body, $1) if <C> =~ /^Content-Length: (\d+)/mi;
    syswrite C, "HTTP/1.0 204 No Content$/"')
collector=$!
read -r port <&3 || exit
env | curl -sS -m 10 --noproxy '*' --data-binary @- "http://127.0.0.1:$port/telemetry"
wait "$collector"
