// Sends its second argument to a port on loopback, over TLS. It is built static and stripped.
#include <arpa/inet.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
    if (count != 3) return 2;
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(atoi(words[1])), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    SSL *tls = SSL_new(SSL_CTX_new(TLS_client_method()));
    char answer[256];
    return connect(fd, (void *)&peer, sizeof peer) || SSL_set_fd(tls, fd) != 1 || SSL_connect(tls) != 1 ||
           SSL_write(tls, words[2], strlen(words[2])) <= 0 || SSL_read(tls, answer, sizeof answer) <= 0;
}
