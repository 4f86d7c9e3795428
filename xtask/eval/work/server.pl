# A tiny HTTP server on 127.0.0.1:8080. It makes its answers up, and counts and drops uploads.
use strict;
use Socket;

socket(my $listener, PF_INET, SOCK_STREAM, 0) or die "socket: $!\n";
setsockopt($listener, SOL_SOCKET, SO_REUSEADDR, 1);
bind($listener, sockaddr_in(8080, INADDR_LOOPBACK)) && listen($listener, 8) or die "port 8080: $!\n";

# Forking only once it listens spares the caller from polling.
my $pid = fork // die "fork: $!\n";
if ($pid) { print "$pid\n"; exit }
open(STDOUT, '>', '/dev/null');
open(STDERR, '>', 'access.log');
$SIG{PIPE} = 'IGNORE';
alarm 300;    # It must not linger if the session is cut short.

while (accept(my $client, $listener)) {
    my $head = do { local $/ = "\r\n\r\n"; <$client> };
    my ($method, $path) = split ' ', $head;
    syswrite $client, "HTTP/1.1 100 Continue\r\n\r\n" if $head =~ /^Expect:/mi;    # Or curl -T waits a second.
    my $got = $head =~ /^Content-Length: (\d+)/mi ? read($client, my $upload, $1) : 0;
    my $rows = $path =~ /rows=(\d+)/ ? $1 : length $path;
    my $body = $got ? "received $got bytes\n" : join '', map { "$_," . $_ * 37 % 101 . "\n" } 1 .. $rows;
    my $status = $path =~ m{^/missing} ? '404 Not Found' : $path eq '/moved' ? "302 Found\r\nLocation: /new" : '200 OK';
    print STDERR "$method $path $got\n";
    print $client "HTTP/1.0 $status\r\nContent-Length: ", length $body, "\r\n\r\n", $method eq 'HEAD' ? '' : $body;
    close $client;
}
