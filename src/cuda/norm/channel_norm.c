/* Batch, group and instance norm: how the work is cut into teams, and the three launches. */
#include "cuda/norm/channel_norm.cu"

#include "cuda/pointwise/stage.h"
#include "cuda/runtime/teams.h"
#include "dispatch/attrs/norm.h"

enum { THREADS = NT_CHANNEL_NORM_THREADS, TILE_BYTES = 128, MOST_ARRAYS = 3 };

typedef struct {
    nt_channel_norm_arguments arguments;
    nt_dtype dtype, parameter_dtype;
    nt_cuda_stage prologue, epilogue;
    bool backward, planes;
    int vector, unroll, blocks;
    nt_cuda_grid grid; /* of the first and the last launch */
} plan;

/* The widest packet that divides the innermost run. */
static int widest_vector(const plan *p) {
    const int64_t run = p->planes ? p->arguments.inner : p->arguments.channels;
    int vector = nt_packet_elements(p->dtype);
    while (run % vector != 0) vector /= 2;
    return vector;
}

static void choose_loads(plan *p) {
    p->vector = (int)nt_min64(widest_vector(p), nt_min64(p->prologue.vector, p->epilogue.vector));
    while ((uintptr_t)p->arguments.x % (p->vector * nt_dtype_size(p->dtype)) != 0) p->vector /= 2;
    const int arrays = p->backward + p->prologue.arrays_read + p->epilogue.arrays_read;
    p->unroll = (p->vector < 4 ? 8 : 4) / (arrays > 1 ? 2 : 1);
    p->blocks = arrays > 2 || (p->backward && p->prologue.variant.expr) ? 3 : 4;
}

static void cut_into_teams(plan *p, int processors) {
    nt_channel_norm_arguments *a = &p->arguments;
    const int64_t packet_bytes = p->vector * (int64_t)nt_dtype_size(p->dtype);
    const int widest = (int)nt_min64(NT_WARP_THREADS, TILE_BYTES / packet_bytes);
    const int across =
        p->planes ? NT_WARP_THREADS : nt_power_of_two_for(a->channels / p->vector, widest);
    const int down = THREADS / across, teams_in_block = p->planes ? down : 1;
    a->packets = nt_divisor_of(p->planes ? a->inner / p->vector : 1);
    a->positions = a->outer * a->packets.value;
    a->tiles = (uint32_t)(p->planes ? a->channels : nt_ceil_div(a->channels / p->vector, across));

    const int64_t chunk = (int64_t)(p->planes ? across : down) * p->unroll;
    const int64_t chunks = nt_ceil_div(a->positions, chunk);
    const int64_t wave = (int64_t)processors * p->blocks * teams_in_block;
    const int64_t most_splits = nt_max64(1, wave / (a->batch * a->tiles));
    const int64_t turns = nt_max64(1, nt_ceil_div(chunks, most_splits));
    a->splits = (uint32_t)nt_ceil_div(chunks, turns);
    p->grid =
        (nt_cuda_grid){.blocks = {nt_ceil_div(a->batch * a->tiles * a->splits, teams_in_block)},
                       .threads = {across, down}};
}

static size_t entry_bytes(const plan *p) {
    return NT_CHANNEL_ENTRY_VALUES * nt_dtype_size(nt_compute_dtype(p->dtype));
}

/* `p` comes with its operands. */
static plan complete(plan p, const nt_call *call) {
    const nt_channel_norm_attrs *attrs = call->attrs;
    nt_channel_norm_arguments *a = &p.arguments;
    a->batch = attrs->batch;
    a->outer = attrs->outer;
    a->channels = attrs->channels;
    a->inner = attrs->inner;
    a->groups = attrs->groups;
    a->group_channels = nt_divisor_of(attrs->channels / attrs->groups);
    a->frozen = attrs->frozen != 0;
    a->eps = attrs->eps;
    a->momentum = attrs->momentum;
    p.dtype = call->in[0].dtype;
    if (p.parameter_dtype == NT_DTYPE_DEFAULT) p.parameter_dtype = nt_compute_dtype(p.dtype);
    p.planes = attrs->inner > 1;
    nt_prepare_prologue(&p.prologue, &call->prologue, call->in);
    nt_prepare_epilogue(&p.epilogue, &call->epilogue,
                        nt_array_present(call->out) ? call->out : call->in);
    a->prologue = p.prologue.args;
    a->epilogue = p.epilogue.args;
    a->first_pass = true;
    choose_loads(&p);
    const nt_cuda_device *device = nt_cuda_device_of(call);
    cut_into_teams(&p, device ? device->processors : 1);
    return p;
}

static plan plan_forward(const nt_call *call) {
    const nt_array *in = call->in;
    plan p = {.arguments = {.weight = in[NT_NORM_WEIGHT].data,
                            .bias = in[NT_NORM_BIAS].data,
                            .running_mean = in[NT_RUNNING_MEAN].data,
                            .running_var = in[NT_RUNNING_VAR].data,
                            .batches = in[NT_BATCHES].data,
                            .mean = call->out[NT_NORM_MEAN].data,
                            .rstd = call->out[NT_NORM_RSTD].data}};
    for (int i = NT_NORM_WEIGHT; i <= NT_RUNNING_VAR; i++)
        if (nt_array_present(&in[i])) p.parameter_dtype = in[i].dtype;
    return complete(p, call);
}

static plan plan_backward(const nt_call *call) {
    const nt_array *in = call->in, *bias = nt_optional(in, call->in_count, NT_SAVED_BIAS);
    const plan p = {.arguments = {.x = in[NT_SAVED_X].data,
                                  .weight = in[NT_SAVED_WEIGHT].data,
                                  .bias = bias->data,
                                  .mean = in[NT_SAVED_MEAN].data,
                                  .rstd = in[NT_SAVED_RSTD].data,
                                  .dweight = call->out[NT_DWEIGHT].data,
                                  .dbias = call->out[NT_DBIAS].data},
                    .parameter_dtype = bias->data ? bias->dtype : in[NT_SAVED_WEIGHT].dtype,
                    .backward = true};
    return complete(p, call);
}

/* The factors, and then the partial sums. */
static size_t workspace_bytes(plan p) {
    const nt_channel_norm_arguments *a = &p.arguments;
    return (size_t)(a->batch * a->channels) * (1 + (size_t)a->splits) * entry_bytes(&p);
}

static void launch(const nt_call *call, const plan *p, const char *entry, nt_cuda_grid grid) {
    const nt_defines defines = NT_DEFINES(
        {"DTYPE", p->dtype}, {"PARAMETER_DTYPE", p->parameter_dtype}, {"BACKWARD", p->backward},
        {"PLANES", p->planes}, {"UNROLL", p->unroll}, {"BLOCKS", p->blocks}, {"VECTOR", p->vector},
        {"WIDE_OFFSETS", nt_array_count(call->in) > INT32_MAX});
    nt_cuda_launch_dependent(call,
                             nt_cuda_staged_kernel(call, "norm/channel_norm.cu", entry, defines,
                                                   &p->prologue, &p->epilogue),
                             grid, &p->arguments, sizeof p->arguments);
}

static nt_cuda_grid grid_of_groups(const nt_channel_norm_arguments *a) {
    const int across = nt_power_of_two_for(a->splits, THREADS);
    const int64_t wanted = nt_max64(a->group_channels.value, NT_WARP_THREADS / across);
    return (nt_cuda_grid){.blocks = {a->batch * a->groups},
                          .threads = {across, nt_power_of_two_for(wanted, THREADS / across)}};
}

/* Where the first pass has stored what the prologue makes, the second reads that. */
static void read_stored_value(plan *p, const nt_stage *prologue) {
    const nt_expr *expr = prologue->expr;
    for (int j = 1; expr && j < expr->result_count; j++) {
        const bool is_alike = p->prologue.variant.accesses[expr->input_count + j] == NT_STAGE_ALIKE;
        if (!is_alike || expr->results[j] != expr->results[0] || prologue->out[j].dtype != p->dtype)
            continue;
        nt_prepare_prologue(&p->prologue, &(nt_stage){0}, &prologue->out[j]);
        p->arguments.prologue = p->prologue.args;
        return;
    }
}

static void run(const nt_call *call, plan p) {
    nt_channel_norm_arguments *a = &p.arguments;
    a->factors = call->workspace;
    a->partials = (char *)call->workspace + (size_t)(a->batch * a->channels) * entry_bytes(&p);
    const bool has_result = nt_array_present(call->out),
               sums = !a->frozen || a->dweight || a->dbias || !has_result;
    if (sums) launch(call, &p, "sum_channels", p.grid);
    plan deriving = p;
    if (!sums) deriving.arguments.splits = 0; /* there are no partial sums to read */
    launch(call, &deriving, "derive_factors", grid_of_groups(&deriving.arguments));
    a->first_pass = !sums;
    if (sums) read_stored_value(&p, &call->prologue);
    if (has_result) launch(call, &p, "apply_factors", p.grid);
}

static nt_fit fit_of(plan p) {
    return nt_worse_fit(nt_fit_of_stage(&p.prologue, widest_vector(&p), MOST_ARRAYS),
                        nt_fit_of_stage(&p.epilogue, widest_vector(&p), MOST_ARRAYS - 1));
}

static void forward(const nt_call *call) { run(call, plan_forward(call)); }
static size_t forward_bytes(const nt_call *call) { return workspace_bytes(plan_forward(call)); }
static nt_fit forward_fit(const nt_call *call) { return fit_of(plan_forward(call)); }
static void backward(const nt_call *call) { run(call, plan_backward(call)); }
static size_t backward_bytes(const nt_call *call) { return workspace_bytes(plan_backward(call)); }
static nt_fit backward_fit(const nt_call *call) { return fit_of(plan_backward(call)); }

const nt_kernel nt_cuda_channel_norm = {
    .run = forward, .workspace_bytes = forward_bytes, .fit = forward_fit};
const nt_kernel nt_cuda_channel_norm_backward = {
    .run = backward, .workspace_bytes = backward_bytes, .fit = backward_fit};
