/* Chooses among the candidates for a convolution.
 *
 * A shape starts on the first kernel of ours that can do it, and is autotuned against cuDNN.
 * NT_FLAG_CONV_BENCHMARK brings that forward where ours is the general one, which cuDNN often
 * beats. */
#include "cuda/conv/conv.h"

#include <string.h>

#include "base/compiler.h"
#include "base/system.h"
#include "cuda/runtime/autotune.h"

/* Estimated clocks of the GPU after which autotuning is worth the loading of a library: about half
 * a second in the process, and 5 ms of the shape. */
#define PROCESS_CLOCKS 8e8
#define SHAPE_CLOCKS 8e6
#define MULTIPLY_ADDS_A_CLOCK 1000.0 /* of an SM, roughly */

static const nt_conv_candidate *const candidates[] = {
    &nt_conv_hopper, &nt_conv_thin, &nt_conv_depthwise, &nt_conv_gather, &nt_conv_cudnn};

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
} shortlist;

static bool list_candidates(const nt_call *call, shortlist *found) {
    if (!forced_is_set) nt_conv_force(nt_env("NOVATORCH_CONV"));
    *found = (shortlist){.job = {call, nt_cuda_device_of(call), nt_conv_of(call), false}};
    if (nt_failed()) return false;
    nt_conv_job *job = &found->job;
    const nt_conv *conv = &job->conv;
    job->aligned =
        ((uintptr_t)conv->x | (uintptr_t)conv->w | (uintptr_t)conv->y | (uintptr_t)conv->bias) %
            16 ==
        0;
    const nt_conv_candidate *wanted = forced;
    if (wanted && !wanted->load && wanted->accepts(job, &found->workspace_bytes))
        found->own = wanted;
    for (int i = 0; !found->own; i++)
        if (candidates[i]->accepts(job, &found->workspace_bytes)) found->own = candidates[i];

    /* Below this, the time of a call into the library outweighs what its kernel could save. */
    const double least_multiply_adds = 5e8;
    const bool worth_it =
        wanted ? wanted == &nt_conv_cudnn : nt_conv_multiply_adds(conv) >= least_multiply_adds;
    size_t library_bytes = 0;
    found->library_may = worth_it && nt_conv_cudnn.accepts(job, &library_bytes);
    if (library_bytes > found->workspace_bytes) found->workspace_bytes = library_bytes;
    return true;
}

static bool run_candidate(const void *context, int index) {
    const shortlist *listed = context;
    return (index == 0 ? listed->own : &nt_conv_cudnn)->run(&listed->job);
}

static bool run_tuned(const shortlist *listed) {
    const nt_conv_job *job = &listed->job;
    const bool at_once = listed->own == &nt_conv_gather && nt_flag_get(NT_FLAG_CONV_BENCHMARK);
    return nt_autotune_run(&(nt_tunable){
        .call = job->call,
        .key = &job->conv.shape,
        .key_bytes = sizeof job->conv.shape,
        .candidates = {{listed->own->name, NULL}, {nt_conv_cudnn.name, nt_conv_cudnn.load}},
        .count = 2,
        .clocks =
            nt_conv_multiply_adds(&job->conv) / (MULTIPLY_ADDS_A_CLOCK * job->device->processors),
        .process_clocks = at_once ? 0 : PROCESS_CLOCKS,
        .class_clocks = at_once ? 0 : SHAPE_CLOCKS,
        .run = run_candidate,
        .context = listed});
}

static void convolve(const nt_call *call) {
    shortlist listed;
    if (!list_candidates(call, &listed)) return;
    const bool done = listed.library_may && nt_flag_get(NT_FLAG_CUDNN) &&
                      (forced ? run_candidate(&listed, 1) : run_tuned(&listed));
    if (!done) run_candidate(&listed, 0);
}

static size_t workspace_bytes(const nt_call *call) {
    shortlist listed;
    return list_candidates(call, &listed) ? listed.workspace_bytes : 0;
}

const nt_kernel nt_cuda_conv = {.run = convolve, .workspace_bytes = workspace_bytes};
