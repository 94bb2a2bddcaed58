/* Parallel loops on OpenMP, and the number of threads. */
#include "cpu/parallel.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "base/object.h"
#include "base/system.h"
#include "novatorch/device.h"

#ifdef _OPENMP
#include <omp.h>
#define HAS_THREADS true
#else
#define HAS_THREADS false
#endif

#define MAX_THREADS 1024
#define SHARE_COST 32768.0     /* below this a thread costs more to wake than it saves */
#define BLOCKING_COST 262144.0 /* about 0.1 ms: worth handing the host's lock over for */
#define CACHE_LINE_BYTES 64

static atomic_int thread_count; /* 0 until asked for or set */
static _Thread_local bool inside_loop, single_threaded;

static int default_thread_count(void) {
    /* The variable may list a count for each level of nesting; the first is ours. */
    const char *text = nt_env("OMP_NUM_THREADS");
    const long asked = text ? strtol(text, NULL, 10) : 0;
    const int64_t ranks = nt_env_integer("LOCAL_WORLD_SIZE", nt_env_integer("MPI_LOCALNRANKS", 1));
    const int64_t own_cores = nt_max64(nt_usable_cores() / nt_max64(ranks, 1), 1);
    return (int)nt_min64(asked > 0 ? asked : own_cores, MAX_THREADS);
}

int nt_num_threads(void) {
    /* The child of a fork inherits OpenMP's record of a pool but not its threads, and would wait
     * for them for ever. */
    if (!HAS_THREADS || nt_fork_generation() != 0) return 1;
    if (thread_count == 0) thread_count = default_thread_count();
    return thread_count;
}

void nt_set_num_threads(int count) {
    if (nt_failed()) return;
    if (count < 1 || count > MAX_THREADS)
        nt_fail(NT_ERROR_RUNTIME, "set_num_threads: got %d; pass a count from 1 to %d", count,
                MAX_THREADS);
    else thread_count = count;
}

bool nt_set_single_threaded(bool on) {
    const bool was_on = single_threaded;
    single_threaded = on;
    return was_on;
}

int nt_threads_for(double cost) {
    if (cost < 2 * SHARE_COST || inside_loop || single_threaded) return 1;
    const int threads = nt_num_threads();
    return cost < threads * SHARE_COST ? (int)(cost / SHARE_COST) : threads;
}

typedef struct {
    nt_share_function *body;
    const void *context;
    int64_t count;
    int share_count;
    char *scratch;
    size_t scratch_pitch;
} split_loop;

static void run_share(const split_loop *loop, int index) {
    const int64_t each = loop->count / loop->share_count, extra = loop->count % loop->share_count;
    const int64_t begin = each * index + nt_min64(index, extra);
    char *scratch = loop->scratch ? loop->scratch + (size_t)index * loop->scratch_pitch : NULL;
    const bool was_inside = inside_loop;
    inside_loop = true;
    loop->body(loop->context, (nt_share){begin, begin + each + (index < extra), scratch});
    inside_loop = was_inside;
}

static void run_shares(const split_loop *loop) {
    if (loop->share_count == 1) {
        run_share(loop, 0);
        return;
    }
#ifdef _OPENMP
    /* The team always has one size, since libgomp ends the threads that a smaller team leaves out
     * and starts new ones for the next. */
#pragma omp parallel num_threads(nt_num_threads())
    for (int i = omp_get_thread_num(); i < loop->share_count; i += omp_get_num_threads())
        run_share(loop, i);
#endif
}

void nt_parallel_for(nt_work work, nt_share_function *body, const void *context) {
    if (work.count <= 0) return;
    const double cost = (double)work.count * (double)work.item_cost;
    split_loop loop = {body, context, work.count, (int)nt_min64(nt_threads_for(cost), work.count),
                       NULL, 0};
    if (work.scratch_bytes) {
        loop.scratch_pitch = (size_t)nt_round_up((int64_t)work.scratch_bytes, CACHE_LINE_BYTES);
        loop.scratch = nt_aligned_new(loop.scratch_pitch * (size_t)loop.share_count);
        if (!loop.scratch) {
            nt_fail(NT_ERROR_MEMORY,
                    "out of memory: a CPU op needs %zu bytes for each of %d threads",
                    work.scratch_bytes, loop.share_count);
            return;
        }
    }
    const bool blocking = cost >= BLOCKING_COST && !inside_loop;
    if (blocking) nt_blocking_begin();
    run_shares(&loop);
    if (blocking) nt_blocking_end();
    if (loop.scratch) nt_aligned_free(loop.scratch);
}
