// Loaded into a test's own QEMU. Once `booted` is there, it does harmless things that a VMM has no reason to.
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/ptrace.h>
#include <unistd.h>

static void *act(void *unused) {
    while (access("booted", F_OK)) usleep(50000);
    struct sockaddr_in nobody = {.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    char *arguments[] = {"decoy", 0};
    connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&nobody, sizeof nobody);
    ptrace(PTRACE_PEEKDATA, getpid(), 0, 0);
    execv("/no/such/decoy", arguments);
    close(open("acted", O_CREAT | O_WRONLY, 0600));
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, 0, act, 0);
}
