/* Chooses among the candidates for a convolution.
 *
 * A shape starts on the first kernel of ours that can do it, and is autotuned against cuDNN.
 * NT_FLAG_CONV_BENCHMARK brings that forward where ours is the general one, which cuDNN often
 * beats. With an epilogue, the autotuner also times the convolution and the expression apart. */
#include "cuda/conv/conv.h"

#include <string.h>

#include "base/compiler.h"
#include "base/system.h"
#include "cuda/runtime/autotune.h"
#include "cuda/runtime/teams.h"

/* Estimated clocks of the GPU after which autotuning is worth the loading of a library: about half
 * a second in the process, and 5 ms of the shape. */
#define PROCESS_CLOCKS 8e8
#define SHAPE_CLOCKS 8e6
#define MULTIPLY_ADDS_A_CLOCK 1000.0 /* of an SM, roughly */
/* Below this, the time of a call into the library outweighs what its kernel could save. */
#define LEAST_LIBRARY_MULTIPLY_ADDS 5e8
/* An epilogue must spare a pass over this many elements to repay compiling another kernel, and
 * may read this many arrays of the result's size. */
enum { LEAST_FUSED_ELEMENTS = 1 << 20, MOST_ARRAYS = 2 };

static const nt_conv_candidate *const candidates[] = {
    &nt_conv_hopper,    &nt_conv_matmul, &nt_conv_thin, &nt_conv_patches,
    &nt_conv_depthwise, &nt_conv_gather, &nt_conv_cudnn};

static const nt_conv_candidate *_Atomic forced;
static atomic_bool forced_is_set;

void nt_conv_force(const char *name) {
    const nt_conv_candidate *named = NULL;
    for (int i = 0; name && i < NT_COUNT_OF(candidates); i++)
        if (strcmp(candidates[i]->name, name) == 0) named = candidates[i];
    if (name && !named) {
        nt_fail(NT_ERROR_VALUE,
                "NOVATORCH_CONV: no kernel is named '%.64s'; pass hopper, matmul, thin, patches, "
                "depthwise, gather or cudnn",
                name);
        return;
    }
    forced = named;
    forced_is_set = true;
}

static void describe(const nt_call *call, nt_conv_job *job) {
    *job = (nt_conv_job){.call = call, .device = nt_cuda_device_of(call), .conv = nt_conv_of(call)};
    const nt_conv *conv = &job->conv;
    const uintptr_t inputs = (uintptr_t)conv->x | (uintptr_t)conv->w | (uintptr_t)conv->bias;
    job->aligned = (inputs | (uintptr_t)conv->y) % 16 == 0;
    const nt_array partials = {.data = call->workspace,
                               .dtype = nt_compute_dtype(conv->shape.dtype)};
    nt_prepare_epilogue(&job->epilogue, &call->epilogue,
                        conv->shape.pass == NT_CONV_WEIGHT ? &partials : call->out);
}

/* Our kernels store whole packets wherever the channels allow it. */
static nt_fit fit_of_epilogue(const nt_conv_job *job) {
    const nt_array *out = job->call->out;
    const int packet = nt_packet_elements(out->dtype);
    return nt_fit_of_stage(&job->epilogue, out->shape[1] % packet == 0 ? packet : 1, MOST_ARRAYS);
}

enum { OWN, LIBRARY, OWN_UNFUSED };

typedef struct {
    nt_conv_job job;
    const nt_conv_candidate *own;
    bool library_may, fuses;
    /* The workspace has enough for either kernel, then room for a result that an epilogue reads. */
    size_t kernel_bytes, result_bytes;
} shortlist;

static bool list_candidates(const nt_call *call, shortlist *found) {
    if (!forced_is_set) nt_conv_force(nt_env("NOVATORCH_CONV"));
    nt_conv_job *job = &found->job;
    describe(call, job);
    if (nt_failed()) return false;
    const nt_conv_candidate *wanted = forced;
    size_t own_bytes = 0, library_bytes = 0;
    found->own = wanted && !wanted->load && wanted->accepts(job, &own_bytes) ? wanted : NULL;
    for (int i = 0; !found->own; i++)
        if (candidates[i]->accepts(job, &own_bytes)) found->own = candidates[i];

    /* A matmul does its own autotuning. */
    const bool worth_it = found->own != &nt_conv_matmul &&
                          nt_conv_multiply_adds(&job->conv) >= LEAST_LIBRARY_MULTIPLY_ADDS;
    found->library_may = (wanted ? wanted == &nt_conv_cudnn : worth_it) &&
                         nt_conv_cudnn.accepts(job, &library_bytes);
    found->fuses = fit_of_epilogue(job) == NT_RUNS_FASTER;
    found->kernel_bytes =
        (size_t)nt_round_up(nt_max64((int64_t)own_bytes, (int64_t)library_bytes), 256);
    const bool stores = call->epilogue.expr && (found->library_may || !found->fuses);
    found->result_bytes =
        stores ? (size_t)nt_array_count(call->out) * nt_dtype_size(call->out->dtype) : 0;
    return true;
}

static bool run_unfused(const shortlist *listed, const nt_conv_candidate *candidate) {
    nt_call call = *listed->job.call;
    nt_array result = *call.out;
    result.data = (char *)call.workspace + listed->kernel_bytes;
    call.out = &result;
    call.epilogue = (nt_stage){0};
    nt_conv_job job;
    describe(&call, &job);
    if (!candidate->run(&job)) return false;
    nt_run_epilogue_apart(listed->job.call, &result);
    return true;
}

static bool run_candidate(const void *context, int index) {
    const shortlist *listed = context;
    const nt_conv_candidate *candidate = index == LIBRARY ? &nt_conv_cudnn : listed->own;
    const bool is_one_kernel = !listed->job.call->epilogue.expr || (index == OWN && listed->fuses);
    return is_one_kernel ? candidate->run(&listed->job) : run_unfused(listed, candidate);
}

static bool run_tuned(const shortlist *listed) {
    const nt_conv_job *job = &listed->job;
    const nt_expr *expr = job->call->epilogue.expr;
    const struct {
        nt_conv_shape shape;
        int epilogue_nodes, arrays_read;
    } key = {job->conv.shape, expr ? expr->node_count : 0, job->epilogue.arrays_read};
    const bool at_once = listed->own == &nt_conv_gather && nt_flag_get(NT_FLAG_CONV_BENCHMARK);
    return nt_autotune_run(
        &(nt_tunable){.call = job->call,
                      .key = &key,
                      .key_bytes = sizeof key,
                      .candidates = {[OWN] = {listed->own->name, NULL},
                                     [LIBRARY] = {nt_conv_cudnn.name, nt_conv_cudnn.load},
                                     [OWN_UNFUSED] = {"unfused", NULL}},
                      .count = expr && listed->fuses ? 3 : 2,
                      .clocks = nt_conv_multiply_adds(&job->conv) /
                                (MULTIPLY_ADDS_A_CLOCK * job->device->processors),
                      .process_clocks = at_once ? 0 : PROCESS_CLOCKS,
                      .class_clocks = at_once ? 0 : SHAPE_CLOCKS,
                      .run = run_candidate,
                      .context = listed});
}

static void convolve(const nt_call *call) {
    shortlist listed;
    if (!list_candidates(call, &listed)) return;
    const bool done = listed.library_may && nt_flag_get(NT_FLAG_CUDNN) &&
                      (forced ? run_candidate(&listed, LIBRARY) : run_tuned(&listed));
    if (!done) run_candidate(&listed, OWN);
}

static size_t workspace_bytes(const nt_call *call) {
    shortlist listed;
    return list_candidates(call, &listed) ? listed.kernel_bytes + listed.result_bytes : 0;
}

static nt_fit fit(const nt_call *call) {
    if (!call->epilogue.expr) return NT_RUNS_FASTER;
    nt_conv_job job;
    describe(call, &job);
    if (job.conv.shape.pass == NT_CONV_WEIGHT) return NT_CANNOT_RUN;
    const bool loses_matmul = job.conv.shape.dtype == NT_FLOAT32 && job.conv.taps == 1;
    const bool repays = nt_array_count(call->out) >= LEAST_FUSED_ELEMENTS && !loses_matmul;
    return nt_worse_fit(fit_of_epilogue(&job), repays ? NT_RUNS_FASTER : NT_RUNS_SLOWER);
}

const nt_kernel nt_cuda_conv = {.run = convolve, .workspace_bytes = workspace_bytes, .fit = fit};
