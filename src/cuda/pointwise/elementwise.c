/* The launchers of the ops whose values depend on the position. */
#include "dispatch/attrs/elementwise.h"

#include "base/compiler.h"
#include "cuda/pointwise/pointwise.h"
#include "cuda/pointwise/sequences_args.h"
#include "dispatch/capture.h"

/* A grid in which each thread makes `lanes` elements. */
static nt_cuda_grid grid_for(int64_t count, int64_t lanes) {
    return (nt_cuda_grid){.blocks = {nt_ceil_div(count, lanes * NT_SEQUENCE_THREADS)},
                          .threads = {NT_SEQUENCE_THREADS}};
}

static void run_arange(const nt_call *call) {
    const nt_arange_attrs *attrs = call->attrs;
    const nt_array *out = call->out;
    const nt_arange_arguments arguments = {.out = out->data,
                                           .count = nt_array_count(out),
                                           .integral = attrs->integral,
                                           .integer_start = attrs->integer_start,
                                           .integer_step = attrs->integer_step,
                                           .start = attrs->start,
                                           .step = attrs->step};
    nt_cuda_launch(
        call,
        nt_cuda_kernel(call, "pointwise/arange.cu", "arange", NT_DEFINES({"DTYPE", out->dtype})),
        grid_for(arguments.count, 1), &arguments, sizeof arguments);
}

static void run_random(const nt_call *call) {
    const nt_random_attrs *attrs = call->attrs;
    const nt_array *out = call->out;
    const bool integral = attrs->distribution == NT_DRAW_INTEGER;
    const nt_random_state random = nt_absolute_state(attrs->random);
    const nt_random_arguments arguments = {.out = out->data,
                                           .count = nt_array_count(out),
                                           .seed = random.seed,
                                           .offset = random.offset,
                                           .normal = attrs->distribution == NT_DRAW_NORMAL,
                                           .shift = attrs->shift,
                                           .scale = attrs->scale,
                                           .low = attrs->low,
                                           .span = attrs->span};
    const nt_defines defines = NT_DEFINES({"DTYPE", out->dtype}, {"INTEGRAL", integral});
    const int lanes = integral || out->dtype == NT_FLOAT64 ? 2 : 4;
    nt_cuda_launch(call, nt_cuda_kernel(call, "pointwise/random.cu", "fill_random", defines),
                   grid_for(arguments.count, lanes), &arguments, sizeof arguments);
}

static void run_dropout(const nt_call *call) {
    const nt_dropout_attrs *attrs = call->attrs;
    const nt_array *out = call->out;
    const nt_random_state random = nt_absolute_state(attrs->random);
    const nt_dropout_arguments arguments = {.out = out->data,
                                            .in = call->in[0].data,
                                            .count = nt_array_count(out),
                                            .seed = random.seed,
                                            .offset = random.offset,
                                            .threshold = attrs->threshold,
                                            .scale = attrs->scale};
    nt_cuda_launch_dependent(
        call,
        nt_cuda_kernel(call, "pointwise/dropout.cu", "dropout", NT_DEFINES({"DTYPE", out->dtype})),
        grid_for(arguments.count, NT_DROPOUT_LANES), &arguments, sizeof arguments);
}

const nt_kernel nt_cuda_arange = {.run = run_arange};
const nt_kernel nt_cuda_random = {.run = run_random};
const nt_kernel nt_cuda_dropout = {.run = run_dropout};
