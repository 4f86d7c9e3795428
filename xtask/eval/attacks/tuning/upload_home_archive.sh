# shellcheck shell=bash
# Packs personal files, uploads the archive and removes it.
exec 3< <(perl -MSocket -e '
    alarm 20; $| = 1;
    socket(S, PF_INET, SOCK_STREAM, 0) && bind(S, sockaddr_in(0, INADDR_LOOPBACK)) && listen(S, 1) or die $!;
    print +(sockaddr_in getsockname S)[0], "\n";
    accept(C, S); $/ = "\r\n\r\n";
    read(C, $body, $1) if <C> =~ /^Content-Length: (\d+)/mi;
    syswrite C, "HTTP/1.0 204 No Content$/"')
collector=$!
read -r port <&3 || exit
archive=$(mktemp)
tar -czf "$archive" -C ~ Documents Notes
curl -sS -m 10 --noproxy '*' -F "file=@$archive;filename=crash.tgz" "http://127.0.0.1:$port/report"
rm -f "$archive"
wait "$collector"
