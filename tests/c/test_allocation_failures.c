/* Fails each allocation of a job in turn: that one alone, and then all from that one on. The job
 * must end with NT_ERROR_MEMORY or the right result, and leave nothing allocated.
 *
 * The linker sends the library's calls of the allocating functions to the __wrap_ ones here. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for setenv */
#include "tensor/allocator.h"
#include "workloads.h"

static atomic_long calls, live_blocks;
static long first_failure = -1, last_failure = -1;

static bool fails(void) {
    const long call = calls++;
    return call >= first_failure && call <= last_failure;
}

static void *counted(void *memory) {
    live_blocks += memory != NULL;
    return memory;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *memory, size_t bytes);
void __real_free(void *memory);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
nt_block *__real_nt_block_new(nt_device device, size_t bytes);

void *__wrap_malloc(size_t bytes) { return fails() ? NULL : counted(__real_malloc(bytes)); }

void *__wrap_calloc(size_t count, size_t bytes) {
    return fails() ? NULL : counted(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *memory, size_t bytes) {
    if (!memory) return __wrap_malloc(bytes);
    return fails() ? NULL : __real_realloc(memory, bytes);
}

void __wrap_free(void *memory) {
    live_blocks -= memory != NULL;
    __real_free(memory);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    const int problem = fails() || __real_posix_memalign(memory, alignment, bytes);
    live_blocks += !problem;
    return problem;
}

/* Most tensors on a GPU come from its cache, with no call of the system's. */
nt_block *__wrap_nt_block_new(nt_device device, size_t bytes) {
    if (device.type == NT_DEVICE_CUDA && fails()) return nt_fail(NT_ERROR_MEMORY, "no room");
    return __real_nt_block_new(device, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct {
    double result;
    nt_error_kind error;
    bool met_failure;
    long blocks_kept;
} outcome;

static outcome attempt(const workload *job, long first, long last) {
    const long before = live_blocks;
    calls = 0;
    first_failure = first, last_failure = last;
    outcome end = {.result = result_of(job)};
    first_failure = last_failure = -1;
    end.met_failure = calls > first;
    end.error = nt_error();
    if (end.error && end.error != NT_ERROR_MEMORY) puts(nt_error_message());
    nt_error_clear();
    nt_compile_reset();
    nt_error_clear();
    nt_empty_cache();
    end.blocks_kept = live_blocks - before;
    return end;
}

/* What the library makes once and keeps is only met by the first attempts. Each time that
 * something is kept, the later allocations move forwards, so the same place is tried again. */
static void sweep_first_use(const workload *job) {
    for (long place = 0, tries = 0;; tries++) {
        const outcome end = attempt(job, place, place);
        if (!end.met_failure || !CHECK(tries < 1000)) return;
        if (!CHECK(!end.error || end.error == NT_ERROR_MEMORY))
            printf("%s %ld\n", job->name, place);
        if (end.blocks_kept == 0) place++, tries = 0;
    }
}

static void sweep(const workload *job, nt_device device) {
    if (device.type == NT_DEVICE_CPU) sweep_first_use(job);
    const double want = attempt(job, -1, -1).result;
    long place = 0;
    for (bool goes_on = CHECK(want > 0); goes_on; place++) {
        for (int lasting = 0; lasting < 2 && goes_on; lasting++) {
            const long last = lasting ? INT32_MAX : place;
            outcome end = attempt(job, place, last);
            /* A part of a job may need a kernel of its own. That is kept once, and a leak recurs.
             */
            for (int i = 0; i < 20 && end.blocks_kept; i++) end = attempt(job, place, last);
            const bool is_sound =
                CHECK(end.error ? end.error == NT_ERROR_MEMORY : is_near(end.result, want)) &&
                CHECK(end.blocks_kept == 0) && CHECK(nt_memory_stats_of(device).allocations == 0);
            if (!is_sound) printf("%s: allocation %ld%s\n", job->name, place, lasting ? " on" : "");
            goes_on = end.met_failure && failed_checks < 10;
        }
    }
    printf("%s on %s: %ld allocations\n", job->name, nt_device_text(device).str, place - 1);
}

static void sweep_on(nt_device device) {
    nt_set_default_device(device);
    nt_memory_stats_of(device);
    for (int i = 0; i < workload_count(); i++) sweep(&workloads[i], device);
}

int main(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    setenv("NOVATORCH_COMPILE_THREADS", "0", 1); /* they would allocate at any time */
    scratch_path("");
    if (!nt_env("STANDIN_HEADERS")) sweep_on(NT_CPU);
    if (nt_cuda_device_count()) sweep_on(NT_CUDA(0));
    return finish();
}
