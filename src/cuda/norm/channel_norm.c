/* Batch, group and instance norm: how the work is cut into teams, and the three launches. */
#include "cuda/norm/channel_norm_args.h"

#include "cuda/runtime/dependent_launch.h"
#include "cuda/runtime/teams.h"
#include "dispatch/attrs/norm.h"

enum { THREADS = NT_CHANNEL_NORM_THREADS, TILE_BYTES = 128 };

typedef struct {
    nt_channel_norm_arguments arguments;
    nt_dtype dtype, parameter_dtype;
    bool backward, planes, adds;
    int gate, vector;
    nt_cuda_grid grid; /* of the first and the last stage */
} plan;

/* The widest packet that divides the innermost run, and to which the arrays are aligned. */
static int choose_vector(const plan *p) {
    const nt_channel_norm_arguments *a = &p->arguments;
    const uintptr_t starts = (uintptr_t)a->x | (uintptr_t)a->dy | (uintptr_t)a->y |
                             (uintptr_t)a->addend | (uintptr_t)a->gated_dy | (uintptr_t)a->result;
    const int64_t run = p->planes ? a->inner : a->channels;
    int vector = nt_packet_elements(p->dtype);
    while (run % vector != 0 || starts % (vector * nt_dtype_size(p->dtype)) != 0) vector /= 2;
    return vector;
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

    const int64_t chunk = (int64_t)(p->planes ? across : down) *
                          NT_CHANNEL_NORM_UNROLL(p->vector, p->backward, p->adds);
    const int64_t chunks = nt_ceil_div(a->positions, chunk);
    const int64_t wave =
        (int64_t)processors * NT_CHANNEL_NORM_BLOCKS(p->backward, p->gate) * teams_in_block;
    const int64_t most_splits = nt_max64(1, wave / (a->batch * a->tiles));
    const int64_t turns = nt_max64(1, nt_ceil_div(chunks, most_splits));
    a->splits = (uint32_t)nt_ceil_div(chunks, turns);
    p->grid =
        (nt_cuda_grid){.blocks = {nt_ceil_div(a->batch * a->tiles * a->splits, teams_in_block)},
                       .threads = {across, down}};
}

static size_t record_bytes(const plan *p) {
    return NT_CHANNEL_RECORD_VALUES * nt_dtype_size(nt_compute_dtype(p->dtype));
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
    p.adds = a->addend != NULL;
    p.vector = choose_vector(&p);
    const nt_cuda_device *device = nt_cuda_device_of(call);
    cut_into_teams(&p, device ? device->processors : 1);
    return p;
}

static plan plan_forward(const nt_call *call, int gate) {
    const nt_array *in = call->in;
    plan p = {.arguments = {.x = in[NT_NORM_X].data,
                            .weight = nt_optional_data(&in[NT_NORM_WEIGHT]),
                            .bias = nt_optional_data(&in[NT_NORM_BIAS]),
                            .running_mean = nt_optional_data(&in[NT_RUNNING_MEAN]),
                            .running_var = nt_optional_data(&in[NT_RUNNING_VAR]),
                            .batches = nt_optional_data(&in[NT_BATCHES]),
                            .result = call->out[0].data,
                            .mean = call->out[1].data,
                            .rstd = call->out[2].data},
              .gate = gate};
    if (call->in_count > NT_NORM_ADDEND) p.arguments.addend = nt_optional_data(&in[NT_NORM_ADDEND]);
    for (int i = NT_NORM_WEIGHT; i <= NT_RUNNING_VAR; i++)
        if (nt_array_present(&in[i])) p.parameter_dtype = in[i].dtype;
    return complete(p, call);
}

static plan plan_backward(const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    plan p = {.arguments = {.dy = in[NT_DY].data,
                            .x = in[NT_SAVED_X].data,
                            .weight = nt_optional_data(&in[NT_SAVED_WEIGHT]),
                            .mean = in[NT_SAVED_MEAN].data,
                            .rstd = in[NT_SAVED_RSTD].data,
                            .result = nt_optional_data(&out[NT_DX]),
                            .dweight = nt_optional_data(&out[NT_DWEIGHT]),
                            .dbias = nt_optional_data(&out[NT_DBIAS])},
              .parameter_dtype = in[NT_SAVED_WEIGHT].dtype,
              .backward = true};
    if (call->in_count > NT_GATE_BIAS) {
        p.arguments.bias = nt_optional_data(&in[NT_GATE_BIAS]);
        p.arguments.y = nt_optional_data(&in[NT_GATE_Y]);
        p.arguments.addend = nt_optional_data(&in[NT_GATE_ADDEND]);
        p.arguments.gated_dy = nt_optional_data(&out[NT_GATED_DY]);
        p.gate = p.arguments.y ? NT_GATE_READ : NT_GATE_COMPUTED;
        if (p.arguments.bias) p.parameter_dtype = in[NT_GATE_BIAS].dtype;
    }
    return complete(p, call);
}

/* The factors, and then the partial sums. */
static size_t workspace_bytes(plan p) {
    const nt_channel_norm_arguments *a = &p.arguments;
    return (size_t)(a->batch * a->channels) * (1 + (size_t)a->splits) * record_bytes(&p);
}

static void launch(const nt_call *call, const plan *p, const char *entry, nt_cuda_grid grid) {
    const nt_defines defines = NT_DEFINES(
        {"DTYPE", p->dtype}, {"PARAMETER_DTYPE", p->parameter_dtype}, {"BACKWARD", p->backward},
        {"PLANES", p->planes}, {"GATE", p->gate}, {"ADDS", p->adds}, {"VECTOR", p->vector},
        {"WIDE_OFFSETS", nt_array_count(call->in) > INT32_MAX});
    nt_cuda_launch_early(call, nt_cuda_kernel(call, "norm/channel_norm.cu", entry, defines), grid,
                         &p->arguments, sizeof p->arguments);
}

static nt_cuda_grid grid_of_groups(const nt_channel_norm_arguments *a) {
    const int across = nt_power_of_two_for(a->splits, THREADS);
    const int64_t wanted = nt_max64(a->group_channels.value, NT_WARP_THREADS / across);
    return (nt_cuda_grid){.blocks = {a->batch * a->groups},
                          .threads = {across, nt_power_of_two_for(wanted, THREADS / across)}};
}

static void run(const nt_call *call, plan p) {
    nt_channel_norm_arguments *a = &p.arguments;
    a->factors = call->workspace;
    a->partials = (char *)call->workspace + (size_t)(a->batch * a->channels) * record_bytes(&p);
    plan deriving = p;
    if (!a->frozen || a->dweight || a->dbias || a->gated_dy)
        launch(call, &p, "sum_channels", p.grid);
    else deriving.arguments.splits = 0; /* there are no partial sums to read */
    launch(call, &deriving, "derive_factors", grid_of_groups(&deriving.arguments));
    if (p.gate == NT_GATE_READ) {
        a->dy = a->gated_dy;
        p.gate = NT_GATE_NONE;
        p.adds = false;
    }
    if (a->result) launch(call, &p, "apply_factors", p.grid);
}

static void forward(const nt_call *call) { run(call, plan_forward(call, NT_GATE_NONE)); }
static void forward_relu(const nt_call *call) { run(call, plan_forward(call, NT_GATE_COMPUTED)); }
static void backward(const nt_call *call) { run(call, plan_backward(call)); }
static size_t backward_bytes(const nt_call *call) { return workspace_bytes(plan_backward(call)); }

/* A forward gate does not change how the work is cut. */
static size_t forward_bytes(const nt_call *call) {
    return workspace_bytes(plan_forward(call, NT_GATE_NONE));
}

const nt_kernel nt_cuda_channel_norm = {.run = forward, .workspace_bytes = forward_bytes};
const nt_kernel nt_cuda_channel_norm_add = {.run = forward, .workspace_bytes = forward_bytes};
const nt_kernel nt_cuda_channel_norm_relu = {.run = forward_relu, .workspace_bytes = forward_bytes};
const nt_kernel nt_cuda_channel_norm_backward = {.run = backward,
                                                 .workspace_bytes = backward_bytes};
const nt_kernel nt_cuda_channel_norm_relu_backward = {.run = backward,
                                                      .workspace_bytes = backward_bytes};
