/* The matmul of a decoding step. The sizes here were chosen on an H100. */
#include "cuda/decode/decode.h"

#define WARP 32
#define MAX_RESIDENT_BLOCKS 16

#define RUN_BYTES 16
#define RUNS_IN_FLIGHT 8 /* for each thread */
#define THREADS 256
#define MAX_STEPS 4
#define MAX_ROWS 4 /* of one block */
/* How many threads an SM should hold: as many as leave each enough registers. */
#define LEAN_THREADS 1024
#define LADEN_THREADS 768
#define BATCH_THREADS 512

#define MMA_STEP 128
#define MMA_LINES 16
#define MMA_ROWS 32 /* of one block */
#define MMA_WARPS 8
#define MMA_FEW_BLOCKS_WARPS 16
#define MMA_DEPTH 2

static int64_t outputs_of(const nt_decode_linear_attrs *attrs, int64_t lines) {
    return NT_IS_GATED(attrs->ending) ? lines / 2 : lines;
}

static void multiply_floats(const nt_call *call, const nt_decode_linear_args *args,
                            nt_dtype dtype) {
    const nt_decode_linear_attrs *attrs = call->attrs;
    const int64_t runs =
        args->k / (attrs->format ? NT_DECODE_CODES : RUN_BYTES / (int64_t)nt_dtype_size(dtype));
    const int64_t passes = nt_ceil_div(runs, (int64_t)THREADS * MAX_STEPS);
    const int64_t steps = nt_ceil_div(runs, passes * THREADS);
    const int64_t threads = nt_round_up(nt_ceil_div(runs, passes * steps), WARP);
    const int64_t lines = nt_max64(2, RUNS_IN_FLIGHT / nt_power_of_two_from(steps));
    const int64_t groups = nt_ceil_div(args->rows, args->experts ? 1 : MAX_ROWS);
    const int64_t rows = nt_ceil_div(args->rows, groups);
    const bool is_laden =
        attrs->format || attrs->norm == NT_DECODE_LAYER_NORM || (attrs->norm && steps > 1);
    const int64_t resident = rows > 1 ? BATCH_THREADS : is_laden ? LADEN_THREADS : LEAN_THREADS;
    nt_cuda_function *function = nt_cuda_kernel(
        call, "decode/decode_linear.cu", "decode_linear",
        NT_DEFINES({"DTYPE", dtype}, {"Y_DTYPE", NT_FLOAT32}, {"FORMAT", attrs->format},
                   {"GROUPED", args->groups > 1}, {"ENDING", attrs->ending}, {"NORM", attrs->norm},
                   {"NORM_BIAS", args->norm_bias != NULL}, {"THREADS", threads}, {"STEPS", steps},
                   {"PASSES", passes}, {"RAGGED", threads * steps * passes != runs},
                   {"LINES", lines}, {"ROWS", rows}, {"OFFSET", attrs->offsets_norm},
                   {"EXPERTS", args->experts != NULL},
                   {"MIN_BLOCKS", nt_min64(resident / threads, MAX_RESIDENT_BLOCKS)}));
    const int64_t blocks = nt_ceil_div(args->outputs, outputs_of(attrs, lines)) * groups;
    nt_cuda_launch_dependent(call, function, (nt_cuda_grid){{blocks}, .threads = {(int)threads}},
                             args, sizeof *args);
}

static void normalize(const nt_call *call, const nt_decode_linear_args *args, bool adds) {
    const nt_dtype dtype = call->in[NT_LINEAR_NORM_WEIGHT].dtype;
    const nt_decode_linear_attrs *attrs = call->attrs;
    nt_cuda_function *function = nt_cuda_kernel(
        call, "decode/decode_norm.cu", "decode_norm",
        NT_DEFINES({"DTYPE", dtype}, {"NORM", attrs->norm}, {"OFFSET", attrs->offsets_norm},
                   {"ADDS", adds}, {"RUNS", nt_ceil_div(args->k, (int64_t)4 * NT_DECODE_THREADS)}));
    nt_cuda_launch_dependent(call, function,
                             (nt_cuda_grid){{args->rows}, .threads = {NT_DECODE_THREADS}}, args,
                             sizeof *args);
}

static void multiply_tiles(const nt_call *call, const nt_decode_linear_args *args, nt_dtype dtype) {
    const nt_decode_linear_attrs *attrs = call->attrs;
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const int64_t x_tiles = nt_ceil_div(args->rows, 8 * nt_ceil_div(args->rows, MMA_ROWS));
    const int64_t groups = nt_ceil_div(args->rows, 8 * x_tiles);
    const int64_t blocks = nt_ceil_div(args->outputs, outputs_of(attrs, MMA_LINES)) * groups;
    const int64_t steps = nt_ceil_div(args->k, MMA_STEP);
    const bool are_few = (attrs->is_invariant ? blocks / groups : blocks) <= device->processors;
    const int64_t warps = nt_min64(steps, are_few ? MMA_FEW_BLOCKS_WARPS : MMA_WARPS);
    const int64_t depth =
        nt_min64(nt_ceil_div(steps, warps), x_tiles > 2 && !attrs->format ? 1 : MMA_DEPTH);
    const int64_t resident = attrs->format && x_tiles == 1 ? LADEN_THREADS : BATCH_THREADS;
    nt_cuda_function *function = nt_cuda_kernel(
        call, "decode/decode_linear_mma.cu", "decode_linear_mma",
        NT_DEFINES({"DTYPE", dtype}, {"Y_DTYPE", call->out[NT_LINEAR_Y].dtype},
                   {"FORMAT", attrs->format}, {"GROUPED", args->groups > 1},
                   {"ENDING", attrs->ending}, {"X_TILES", x_tiles}, {"WARPS", warps},
                   {"DEPTH", depth}, {"K", args->k},
                   {"MIN_BLOCKS", nt_min64(resident / (WARP * warps), MAX_RESIDENT_BLOCKS)}));
    nt_cuda_launch_dependent(call, function,
                             (nt_cuda_grid){{blocks}, .threads = {WARP * (int)warps}}, args,
                             sizeof *args);
}

static nt_decode_linear_args arguments_of(const nt_call *call) {
    const nt_decode_linear_attrs *attrs = call->attrs;
    const nt_array *x = &call->in[NT_LINEAR_X], *y = &call->out[NT_LINEAR_Y];
    const nt_array *scales = &call->in[NT_LINEAR_SCALES];
    const int groups = attrs->format ? (int)scales->shape[1] : 0;
    return (nt_decode_linear_args){
        .y = y->data,
        .x = x->data,
        .weight = call->in[NT_LINEAR_WEIGHT].data,
        .scales = scales->data,
        .bias = call->in[NT_LINEAR_BIAS].data,
        .norm_weight = call->in[NT_LINEAR_NORM_WEIGHT].data,
        .norm_bias = call->in[NT_LINEAR_NORM_BIAS].data,
        .experts = call->in[NT_LINEAR_EXPERTS].data,
        .rows = (int)y->shape[0],
        .k = (int)x->shape[1],
        .outputs = (int)y->shape[1],
        .groups = groups,
        .group_shift = groups ? nt_group_shift(x->shape[1] / NT_RUN_CODES, groups) : 0,
        .uses = (int)(y->shape[0] / x->shape[0]),
        .eps = attrs->eps,
        .cap = attrs->cap};
}

static void run_decode_linear(const nt_call *call) {
    const nt_decode_linear_attrs *attrs = call->attrs;
    const nt_dtype dtype = call->in[attrs->format ? NT_LINEAR_SCALES : NT_LINEAR_WEIGHT].dtype;
    nt_decode_linear_args args = arguments_of(call);
    if (call->out_count > NT_LINEAR_ROUNDED) {
        nt_decode_linear_args of_norm = args;
        args.x = of_norm.y = call->out[NT_LINEAR_ROUNDED].data;
        normalize(call, &of_norm, false);
    } else if (call->in[NT_LINEAR_X].dtype == NT_FLOAT32) {
        multiply_floats(call, &args, dtype);
        return;
    }
    multiply_tiles(call, &args, dtype);
}

static void run_add_norm(const nt_call *call) {
    const nt_decode_linear_args args = arguments_of(call);
    normalize(call, &args, true);
}

const nt_kernel nt_cuda_decode_linear = {.run = run_decode_linear};
const nt_kernel nt_cuda_decode_add_norm = {.run = run_add_norm};
