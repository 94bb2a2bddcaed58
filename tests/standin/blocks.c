/* Runs a grid, one block after another. Each warp goes as far as it can before the next one moves,
 * and successive blocks take their warps and lanes in opposite orders, so that a missing barrier
 * gives a wrong answer. */
#include <signal.h>
#include <sys/mman.h>

#include "base/compiler.h"
#include "fibre.h"
#include "standin.h"
#include "tensor/half.h"

#define MAX_THREADS 1024
#define STACK_BYTES ((size_t)256 << 10)
#define CHUNK_BYTES 16
#define MAX_COPIES 256
#define SHARED_ARENA_BYTES ((size_t)256 << 10)
#define SHARED_ALIGNMENT 1024
/* Shared-memory addresses from here on are dynamic, and those below static. */
#define DYNAMIC_BASE (1U << 24)

typedef enum { RUNNABLE, AT_MEETING, AT_BARRIER, FINISHED } thread_state;

typedef struct {
    char *to;
    const void *from; /* NULL for zeros */
    long group;
} async_copy;

typedef struct {
    fibre fibre;
    thread_state state;
    standin_index index;
    unsigned mask; /* these three describe its meeting */
    void *record;
    standin_combine combine;
    long committed_groups, copies_issued, copies_done;
} thread;

static thread threads[MAX_THREADS];
static async_copy copies[MAX_THREADS][MAX_COPIES]; /* a ring for each thread */
static char *stacks, *shared_arena_end;

static struct {
    const launch *grid;
    fibre scheduler;
    int thread_count, votes, votes_counted;
    bool backwards;
    int result;
} block;

static _Thread_local thread *running;

static void suspend(thread_state state) {
    running->state = state;
    fibre_switch(&running->fibre, &block.scheduler);
}

static void report(int result, const char *why) {
    block.result = refuse(result, "%s in %s, block (%u, %u, %u), thread (%u, %u, %u)", why,
                          block.grid->name, services.block.x, services.block.y, services.block.z,
                          services.thread.x, services.thread.y, services.thread.z);
}

void fault(int result, const char *why) {
    report(result, why);
    for (;;) suspend(FINISHED);
}

/* ---- What a kernel's thread calls ---- */

static int barrier(int vote) {
    block.votes += vote != 0;
    suspend(AT_BARRIER);
    return block.votes_counted;
}

static void meet(unsigned mask, void *record, standin_combine combine) {
    if (!(mask >> services.lane & 1)) fault(NT_CU_LAUNCH_FAILED, "a lane is not in its own mask");
    running->mask = mask;
    running->record = record;
    running->combine = combine;
    suspend(AT_MEETING);
}

static void trap(void) { fault(NT_CU_LAUNCH_FAILED, "a trap"); }

static unsigned shared_address(const void *pointer) {
    const size_t in_static = (uintptr_t)pointer - (uintptr_t)block.grid->static_shared;
    if (in_static < block.grid->static_shared_bytes) return (unsigned)in_static;
    const size_t in_dynamic = (uintptr_t)pointer - (uintptr_t)services.dynamic_shared;
    if (in_dynamic > SHARED_ARENA_BYTES)
        fault(NT_CU_ILLEGAL_ADDRESS, "shared_address of other memory");
    return DYNAMIC_BASE + (unsigned)in_dynamic;
}

char *shared_chunk(unsigned address) {
    if (address % CHUNK_BYTES) fault(NT_CU_MISALIGNED_ADDRESS, "a misaligned shared address");
    if (address < block.grid->static_shared_bytes) return block.grid->static_shared + address;
    if ((size_t)(address - DYNAMIC_BASE) + CHUNK_BYTES > block.grid->dynamic_shared_bytes)
        fault(NT_CU_ILLEGAL_ADDRESS, "a shared address out of range");
    return services.dynamic_shared + (address - DYNAMIC_BASE);
}

/* While a copy is under way, its destination holds neither the old data nor the new. */
static void copy_async(unsigned to, const void *from, int valid) {
    if (valid && (uintptr_t)from % CHUNK_BYTES)
        fault(NT_CU_MISALIGNED_ADDRESS, "a misaligned asynchronous copy");
    if (running->copies_issued - running->copies_done == MAX_COPIES)
        fault(NT_CU_LAUNCH_FAILED, "more asynchronous copies than the stand-in holds");
    char *chunk = memset(shared_chunk(to), GARBAGE, CHUNK_BYTES);
    copies[running - threads][running->copies_issued++ % MAX_COPIES] =
        (async_copy){chunk, valid ? from : NULL, running->committed_groups};
}

static void copy_commit(void) { running->committed_groups++; }

static void copy_wait(int pending) {
    for (; running->copies_done < running->copies_issued; running->copies_done++) {
        const async_copy *copy = &copies[running - threads][running->copies_done % MAX_COPIES];
        if (copy->group >= running->committed_groups - pending) return;
        if (copy->from) memcpy(copy->to, copy->from, CHUNK_BYTES);
        else memset(copy->to, 0, CHUNK_BYTES);
    }
}

standin_services services = {
    .barrier = barrier,
    .meet = meet,
    .trap = trap,
    .shared_address = shared_address,
    .copy_async = copy_async,
    .copy_commit = copy_commit,
    .copy_wait = copy_wait,
    .load_matrices = load_matrices,
    .mma = mma,
    .widen_float16 = nt_widen_float16,
    .narrow_float16 = nt_round_to_float16,
};

/* ---- The scheduler ---- */

static void thread_main(void) {
    block.grid->entry->run(block.grid->arguments);
    suspend(FINISHED);
}

static void resume(thread *next, int lane) {
    services.thread = next->index;
    services.lane = (unsigned)lane;
    running = next;
    fibre_switch(&block.scheduler, &next->fibre);
    running = NULL;
}

/* Holds the meeting that `caller` waits at, if all of its lanes that still run have come. */
static bool hold_meeting(thread *warp, int lanes, const thread *caller) {
    void *records[STANDIN_LANES] = {0};
    for (int lane = 0; lane < lanes; lane++) {
        const thread *member = &warp[lane];
        if (!(caller->mask >> lane & 1) || member->state == FINISHED) continue;
        if (member->state != AT_MEETING || member->mask != caller->mask ||
            member->combine != caller->combine)
            return false;
        records[lane] = member->record;
    }
    if (caller->combine) caller->combine(records);
    for (int lane = 0; lane < lanes; lane++)
        if (caller->mask >> lane & 1 && warp[lane].state == AT_MEETING) warp[lane].state = RUNNABLE;
    return true;
}

static void run_warp(thread *warp, int lanes) {
    for (bool moved = true; moved;) {
        for (int turn = 0; turn < lanes && !block.result; turn++) {
            const int lane = block.backwards ? lanes - 1 - turn : turn;
            if (warp[lane].state == RUNNABLE) resume(&warp[lane], lane);
        }
        moved = false;
        for (int lane = 0; lane < lanes && !block.result; lane++)
            if (warp[lane].state == AT_MEETING) moved |= hold_meeting(warp, lanes, &warp[lane]);
    }
}

/* False once no thread is left to go on. */
static bool pass_barrier(void) {
    bool any_waited = false;
    for (int i = 0; i < block.thread_count && !block.result; i++) {
        services.thread = threads[i].index;
        if (threads[i].state == AT_MEETING)
            report(NT_CU_LAUNCH_FAILED, "a deadlock: lanes wait for others that went elsewhere");
        if (threads[i].state != AT_BARRIER) continue;
        threads[i].state = RUNNABLE;
        any_waited = true;
    }
    block.votes_counted = block.votes;
    block.votes = 0;
    return any_waited && !block.result;
}

static void start_threads(void) {
    const standin_index size = block.grid->threads;
    standin_index index = {0, 0, 0};
    for (int i = 0; i < block.thread_count; i++) {
        threads[i] = (thread){.index = index};
        /* Stacks that all began at one offset in their pages would share a few cache lines. */
        fibre_prepare(&threads[i].fibre, stacks + (size_t)i * STACK_BYTES,
                      STACK_BYTES - (size_t)(i % 61) * 320, thread_main);
        if (++index.x == size.x) index.x = 0, index.y++;
        if (index.y == size.y) index.y = 0, index.z++;
    }
}

static void run_block(void) {
    memset(block.grid->static_shared, GARBAGE, block.grid->static_shared_bytes);
    memset(services.dynamic_shared, GARBAGE, (size_t)(shared_arena_end - services.dynamic_shared));
    start_threads();
    const int warps = (int)nt_ceil_div(block.thread_count, STANDIN_LANES);
    do {
        for (int turn = 0; turn < warps; turn++) {
            const int first = STANDIN_LANES * (block.backwards ? warps - 1 - turn : turn);
            run_warp(&threads[first], (int)nt_min64(STANDIN_LANES, block.thread_count - first));
        }
    } while (pass_barrier());
    const char *slack = services.dynamic_shared + block.grid->dynamic_shared_bytes;
    for (; slack < shared_arena_end && !block.result; slack++)
        if (*slack != (char)GARBAGE) report(NT_CU_ILLEGAL_ADDRESS, "a write past shared memory");
}

/* ---- Faults ---- */

static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
static struct sigaction earlier_actions[NT_COUNT_OF(signals)];

static void restore_signals(void) {
    for (int i = 0; i < NT_COUNT_OF(signals); i++) sigaction(signals[i], &earlier_actions[i], NULL);
}

/* Kernels are compiled to trap on a misaligned access. Another thread's fault recurs on return. */
static void on_signal(int number) {
    if (!running) restore_signals();
    else if (number == SIGILL || number == SIGTRAP)
        fault(NT_CU_MISALIGNED_ADDRESS, "a misaligned access");
    else if (number == SIGFPE) fault(NT_CU_LAUNCH_FAILED, "an integer division by zero");
    else fault(NT_CU_ILLEGAL_ADDRESS, "an illegal address");
}

static void catch_signals(void) {
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_NODEFER};
    for (int i = 0; i < NT_COUNT_OF(signals); i++)
        sigaction(signals[i], &action, &earlier_actions[i]);
}

static void map_memory(void) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    stacks = mmap(NULL, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    madvise(stacks, MAX_THREADS * STACK_BYTES, MADV_NOHUGEPAGE);
    char *arena = mmap(NULL, 2 * SHARED_ARENA_BYTES, PROT_NONE, flags, -1, 0);
    mprotect(arena, SHARED_ARENA_BYTES, PROT_READ | PROT_WRITE);
    shared_arena_end = arena + SHARED_ARENA_BYTES;
}

int run_grid(const launch *grid) {
    if (!stacks) map_memory();
    block.grid = grid;
    block.thread_count = (int)(grid->threads.x * grid->threads.y * grid->threads.z);
    block.result = NT_CU_SUCCESS;
    block.backwards = false;
    services.threads = grid->threads;
    services.blocks = grid->blocks;
    services.dynamic_shared =
        shared_arena_end - nt_round_up((int64_t)grid->dynamic_shared_bytes, SHARED_ALIGNMENT);
    catch_signals();
    const uint64_t plane = (uint64_t)grid->blocks.x * grid->blocks.y;
    for (uint64_t i = 0; i < plane * grid->blocks.z && !block.result; i++) {
        services.block =
            (standin_index){(unsigned)(i % grid->blocks.x), (unsigned)(i % plane / grid->blocks.x),
                            (unsigned)(i / plane)};
        run_block();
        block.backwards = !block.backwards;
    }
    restore_signals();
    return block.result;
}
