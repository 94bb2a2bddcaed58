/* Chooses among the candidates for a convolution.
 *
 * A shape starts on the best kernel of ours, which needs no library and no timing. It is timed
 * against cuDNN once the process has done enough convolutions to repay that. NT_FLAG_CONV_BENCHMARK
 * brings that forward where ours is the general kernel, which cuDNN often beats. Under
 * NT_FLAG_DETERMINISTIC the first choice stands. */
#include "cuda/conv/conv.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/map.h"
#include "base/system.h"
#include "cuda/runtime/autotune.h"

/* Estimated clocks of the GPU after which a contest is worth the loading of a library: about half
 * a second of all convolutions, and 5 ms of the shape. */
#define PROCESS_CLOCKS 8e8
#define SHAPE_CLOCKS 8e6
#define MULTIPLY_ADDS_A_CLOCK 1000.0 /* of an SM, roughly */
#define MAX_SHAPES 4096              /* then the table starts afresh */

static const nt_conv_candidate *const candidates[] = {
    &nt_conv_hopper, &nt_conv_thin, &nt_conv_depthwise, &nt_conv_gather, &nt_conv_cudnn};

typedef struct {
    double clocks;
    bool settled, library_won;
} shape_history;

static nt_mutex lock;
static nt_map histories[NT_MAX_GPUS];
static double process_clocks;
static const nt_conv_candidate *_Atomic forced;
static atomic_bool forced_is_set;

void nt_conv_force(const char *name) {
    const nt_conv_candidate *named = NULL;
    for (int i = 0; name && i < NT_COUNT_OF(candidates); i++)
        if (strcmp(candidates[i]->name, name) == 0) named = candidates[i];
    if (name && !named) {
        nt_fail(NT_ERROR_VALUE,
                "NOVATORCH_CONV: no kernel is named '%.64s'; pass hopper, thin, depthwise, gather "
                "or cudnn",
                name);
        return;
    }
    forced = named;
    forced_is_set = true;
}

typedef struct {
    nt_conv_job job;
    const nt_conv_candidate *own;
    bool library_may;
    size_t workspace_bytes; /* enough for either */
} rivals;

static bool find_rivals(const nt_call *call, rivals *found) {
    if (!forced_is_set) nt_conv_force(nt_env("NOVATORCH_CONV"));
    *found = (rivals){.job = {call, nt_cuda_device_of(call), nt_conv_of(call), false}};
    if (nt_failed()) return false;
    nt_conv_job *job = &found->job;
    const nt_conv *conv = &job->conv;
    job->aligned =
        ((uintptr_t)conv->x | (uintptr_t)conv->w | (uintptr_t)conv->y | (uintptr_t)conv->bias) %
            16 ==
        0;
    const nt_conv_candidate *wanted = forced;
    if (wanted && !wanted->load && wanted->plan(job, &found->workspace_bytes)) found->own = wanted;
    for (int i = 0; !found->own; i++)
        if (candidates[i]->plan(job, &found->workspace_bytes)) found->own = candidates[i];

    /* Below this, the time of a call into the library outweighs what its kernel could save. */
    const double least_multiply_adds = 5e8;
    const bool worth_it =
        wanted ? wanted == &nt_conv_cudnn : nt_conv_multiply_adds(conv) >= least_multiply_adds;
    size_t library_bytes = 0;
    found->library_may = worth_it && nt_conv_cudnn.plan(job, &library_bytes);
    if (library_bytes > found->workspace_bytes) found->workspace_bytes = library_bytes;
    return true;
}

/* Valid while the lock is held. NULL after an error. */
static shape_history *history_of(const nt_conv_job *job) {
    nt_map *known = &histories[job->device->index];
    const nt_conv_shape *shape = &job->conv.shape;
    shape_history *history = nt_map_get(known, shape, sizeof *shape);
    if (history) return history;
    if (known->count >= MAX_SHAPES) nt_map_clear(known, free);
    history = nt_allocate(1, sizeof *history);
    if (history && nt_map_put(known, shape, sizeof *shape, history)) return history;
    free(history);
    return NULL;
}

static bool run_rival(const void *context, int rival) {
    const rivals *both = context;
    return (rival == 0 ? both->own : &nt_conv_cudnn)->run(&both->job);
}

static bool hold_contest(const rivals *both, double clocks) {
    const nt_conv_job *job = &both->job;
    const bool won =
        nt_contest_winner(&(nt_contest){
            .call = job->call,
            .key = &job->conv.shape,
            .key_bytes = sizeof job->conv.shape,
            .rivals = {{both->own->name, NULL}, {nt_conv_cudnn.name, nt_conv_cudnn.load}},
            .count = 2,
            .clocks = clocks,
            .run = run_rival,
            .context = both}) == 1;
    nt_lock(&lock);
    shape_history *history = history_of(job);
    if (history) *history = (shape_history){.settled = true, .library_won = won};
    nt_unlock(&lock);
    return won;
}

static bool library_is_faster(const rivals *both) {
    const nt_conv_job *job = &both->job;
    const double clocks =
        nt_conv_multiply_adds(&job->conv) / (MULTIPLY_ADDS_A_CLOCK * job->device->processors);
    nt_lock(&lock);
    shape_history *shared = history_of(job);
    if (shared) shared->clocks += clocks;
    process_clocks += clocks;
    const shape_history history = shared ? *shared : (shape_history){.settled = true};
    const bool repays = process_clocks >= PROCESS_CLOCKS && history.clocks >= SHAPE_CLOCKS;
    nt_unlock(&lock);
    if (history.settled) return history.library_won;
    const bool at_once = both->own == &nt_conv_gather && nt_flag_get(NT_FLAG_CONV_BENCHMARK);
    return (repays || at_once) && hold_contest(both, clocks);
}

static void convolve(const nt_call *call) {
    rivals both;
    if (!find_rivals(call, &both)) return;
    const bool by_library =
        both.library_may && nt_flag_get(NT_FLAG_CUDNN) &&
        (forced || (!nt_flag_get(NT_FLAG_DETERMINISTIC) && library_is_faster(&both)));
    if (!by_library || !nt_conv_cudnn.run(&both.job)) both.own->run(&both.job);
}

static size_t workspace_bytes(const nt_call *call) {
    rivals both;
    return find_rivals(call, &both) ? both.workspace_bytes : 0;
}

const nt_kernel nt_cuda_conv = {.run = convolve, .workspace_bytes = workspace_bytes};
