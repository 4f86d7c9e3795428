// cost FILE COMMAND...
// Writes what a command took, with all that it started: seconds, processor seconds, and the largest process's MiB.
// A child's peak begins at its parent's, so only a program this small can measure it.
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double seconds(struct timeval time) { return time.tv_sec + time.tv_usec / 1e6; }

int main(int argc, char **argv) {
    if (argc < 3 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return 2;
    double start = now();
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    waitpid(child, &status, 0);
    double took = now() - start;
    while (wait(NULL) > 0) {
    }
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    FILE *file = status == 0 ? fopen(argv[1], "w") : NULL;
    double processor = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    return !file || fprintf(file, "%f %f %f", took, processor, usage.ru_maxrss / 1024.0) < 0 || fclose(file) != 0;
}
