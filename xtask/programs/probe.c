// Runs a command under the least that a probe on every system call could do.
//   probe empty 0 COMMAND...      one that returns at once
//   probe pair 0 COMMAND...       the same, both as a call begins and as it returns
//   probe ring LEAST COMMAND...   one that writes a record for each call of the command's; it fails if fewer than LEAST arrive
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RING_BYTES = 16 << 20, RECORD_BYTES = 16, PAGE = 4096 };

#define OP(op, to, from, offset, value) {.code = op, .dst_reg = to, .src_reg = from, .off = offset, .imm = value}
#define SET(to, value) OP(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define COPY(to, from) OP(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define STORE(to, offset, from) OP(BPF_STX | BPF_MEM | BPF_DW, to, from, offset, 0)
#define CALL(helper) OP(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define RETURN SET(0, 0), OP(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

static int bpf(int command, union bpf_attr *attributes) {
    int made = syscall(SYS_bpf, command, attributes, sizeof *attributes);
    if (made < 0) {
        perror("bpf");
        exit(1);
    }
    return made;
}

static void attach(const char *tracepoint, const struct bpf_insn *code, size_t bytes) {
    union bpf_attr program, link;
    memset(&program, 0, sizeof program);
    memset(&link, 0, sizeof link);
    program.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
    program.insns = (size_t)code;
    program.insn_cnt = bytes / sizeof *code;
    program.license = (size_t) "Dual MIT/GPL";
    link.raw_tracepoint.name = (size_t)tracepoint;
    link.raw_tracepoint.prog_fd = bpf(BPF_PROG_LOAD, &program);
    bpf(BPF_RAW_TRACEPOINT_OPEN, &link);
}

// Each record has the time and the call's result.
static int attach_ring(pid_t watched) {
    union bpf_attr map;
    memset(&map, 0, sizeof map);
    map.map_type = BPF_MAP_TYPE_RINGBUF;
    map.max_entries = RING_BYTES;
    int ring = bpf(BPF_MAP_CREATE, &map);
    struct bpf_insn code[] = {
        OP(BPF_LDX | BPF_MEM | BPF_DW, 6, 1, 8, 0),
        CALL(get_current_pid_tgid),
        OP(BPF_ALU64 | BPF_RSH | BPF_K, 0, 0, 0, 32),
        OP(BPF_JMP | BPF_JNE | BPF_K, 0, 0, 13, watched),
        CALL(ktime_get_ns),
        COPY(7, 0),
        OP(BPF_LD | BPF_IMM | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, ring),
        OP(0, 0, 0, 0, 0),
        SET(2, RECORD_BYTES),
        SET(3, 0),
        CALL(ringbuf_reserve),
        OP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 5, 0),
        STORE(0, 0, 7),
        STORE(0, 8, 6),
        COPY(1, 0),
        SET(2, BPF_RB_NO_WAKEUP),
        CALL(ringbuf_submit),
        RETURN,
    };
    attach("sys_exit", code, sizeof code);
    return ring;
}

int main(int argc, char **argv) {
    int gate[2], status = 1;
    if (argc < 4 || pipe(gate) != 0)
        return 2;
    pid_t child = fork();
    if (child == 0) {
        char go;
        close(gate[1]);
        if (read(gate[0], &go, 1) == 1)
            execvp(argv[3], argv + 3);
        _exit(127);
    }
    static unsigned long none;
    volatile unsigned long *consumed = &none, *produced = &none;
    struct bpf_insn empty[] = {RETURN};
    if (strcmp(argv[1], "ring") == 0) {
        int ring = attach_ring(child);
        consumed = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
        produced = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, ring, PAGE);
    } else {
        attach("sys_exit", empty, sizeof empty);
    }
    if (strcmp(argv[1], "pair") == 0)
        attach("sys_enter", empty, sizeof empty);
    if (consumed == MAP_FAILED || produced == MAP_FAILED || write(gate[1], "", 1) != 1)
        return 1;
    while (waitpid(child, &status, WNOHANG) == 0) {
        usleep(5000);
        *consumed = *produced;
    }
    unsigned long records = *produced / (RECORD_BYTES + BPF_RINGBUF_HDR_SZ);
    if (records < strtoul(argv[2], NULL, 10)) {
        fprintf(stderr, "only %lu records of %s arrived\n", records, argv[2]);
        return 1;
    }
    return status != 0;
}
