// measure FILE COUNT
// Times COUNT calls to getppid from inside whatever is watching them, and writes the nanoseconds of one to a file.
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    long count = atol(argv[2]);
    double start = now();
    for (long call = 0; call < count; call++)
        syscall(SYS_getppid);
    double each = (now() - start) / count;
    FILE *file = fopen(argv[1], "w");
    return !file || fprintf(file, "%f", each) < 0 || fclose(file) != 0;
}
