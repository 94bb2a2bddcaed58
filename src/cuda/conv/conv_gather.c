/* Launches the convolution kernels that find each operand's address themselves: conv_gather.cu,
 * conv_thin.cu and conv_depthwise.cu. */
#include "cuda/conv/conv.h"
#include "cuda/conv/conv_args.h"
#include "cuda/matmul/matmul_args.h"
#include "cuda/runtime/teams.h"

/* ---- Phases ---- */

static nt_conv_walk forward_walk(const nt_conv_axis *axis) {
    return (nt_conv_walk){.pixels = nt_divisor_of(axis->y),
                          .taps = nt_divisor_of(axis->taps),
                          .source = {-axis->padding, axis->stride, axis->x},
                          .source_tap_step = axis->dilation};
}

/* Where no tap reaches the remainder, the walk has a `weight` of size 0. */
static nt_conv_walk transposed_walk(const nt_conv_axis *axis, int remainder) {
    nt_conv_walk walk = {.pixels = nt_divisor_of(nt_ceil_div(axis->x - remainder, axis->stride)),
                         .taps = nt_divisor_of(1),
                         .out = {remainder, axis->stride, axis->x}};
    const int period = nt_conv_tap_period(axis);
    for (int tap = 0; tap < axis->taps && tap < period; tap++) {
        const nt_conv_reach reach = nt_conv_reach_of(axis, tap);
        if (reach.remainder != remainder) continue;
        walk.taps = nt_divisor_of(nt_ceil_div(axis->taps - tap, period));
        walk.weight = (nt_conv_progression){tap, period, axis->taps};
        walk.source = (nt_conv_progression){-reach.shift, 1, axis->y};
        walk.source_tap_step = -(axis->dilation / (axis->stride / period));
    }
    return walk;
}

static int phases_along(const nt_conv_shape *shape, int a) {
    return shape->pass == NT_CONV_TRANSPOSED
               ? (int)nt_min64(shape->axes[a].stride, shape->axes[a].x)
               : 1;
}

static nt_conv_phase phase_at(const nt_conv_shape *shape, int index) {
    nt_conv_phase phase = {.pixels = shape->batch, .taps = 1};
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    for (int a = NT_CONV_AXES - 1; a >= 0; a--) {
        nt_conv_walk *walk = &phase.axes[NT_CONV_AXES - 1 - a];
        *walk = transposed ? transposed_walk(&shape->axes[a], index % phases_along(shape, a))
                           : forward_walk(&shape->axes[a]);
        index /= phases_along(shape, a);
        phase.pixels *= (int)walk->pixels.value;
        phase.taps *= transposed && walk->weight.size == 0 ? 0 : (int)walk->taps.value;
    }
    return phase;
}

/* Its phase is the first, which has the most pixels. */
static nt_conv_arguments arguments_of(const nt_conv_job *job) {
    const nt_conv *conv = &job->conv;
    const nt_conv_shape *shape = &conv->shape;
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED,
               weight = shape->pass == NT_CONV_WEIGHT;
    return (nt_conv_arguments){.source = transposed ? conv->y : conv->x,
                               .other = weight ? conv->y : conv->w,
                               .bias = conv->bias,
                               .out = job->call->workspace,
                               .source_channels =
                                   nt_divisor_of(transposed ? shape->filters : shape->channels),
                               .out_channels = transposed ? shape->channels : shape->filters,
                               .groups = shape->groups,
                               .taps = conv->taps,
                               .phases = {phase_at(shape, 0)},
                               .epilogue = job->epilogue.args};
}

static int axes_in_use(const nt_conv_shape *shape) { return nt_conv_is_flat(shape) ? 2 : 3; }

/* Blocks along y are the splits of a weight's gradient, as `grid` has them, or else phases. */
static void launch_phases(const nt_conv_job *job, nt_cuda_function *kernel, nt_cuda_grid grid,
                          nt_conv_arguments *args) {
    const nt_conv_shape *shape = &job->conv.shape;
    const int phases = phases_along(shape, 0) * phases_along(shape, 1) * phases_along(shape, 2);
    for (int first = 0; first < phases && !nt_failed(); first += NT_CONV_PHASES) {
        const int count = (int)nt_min64(NT_CONV_PHASES, phases - first);
        for (int i = first == 0; i < count; i++) args->phases[i] = phase_at(shape, first + i);
        if (shape->pass != NT_CONV_WEIGHT) grid.blocks[1] = count;
        nt_cuda_launch_dependent(job->call, kernel, grid, args, sizeof *args);
    }
    if (shape->pass == NT_CONV_WEIGHT) nt_conv_sum_partials(job, (int)grid.blocks[1]);
}

/* Sets the pixels of a split, whole steps of `depth`, and returns the number of splits. */
static int split_pixels(nt_conv_arguments *args, int depth, int64_t tiles, int64_t resident) {
    const int overhead = 4;
    const int64_t pixels = args->phases[0].pixels, steps = nt_ceil_div(pixels, depth);
    const int64_t split_steps =
        nt_max64(1, nt_ceil_div(steps, nt_conv_splits(tiles, steps, resident, overhead)));
    args->split_pixels = (int)split_steps * depth;
    return (int)nt_ceil_div(steps, split_steps);
}

/* ---- Tiled matmuls ---- */

enum { SMALL_TILE = 64, LARGE_TILE = 128 };

typedef struct {
    nt_conv_arguments args;
    nt_cuda_grid grid;
    int tile_rows, tile_columns, warp_rows, stages;
    bool tensor_cores, source_runs, other_runs, out_runs;
} gather_config;

static bool has_tensor_cores(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    return shape->dtype == NT_FLOAT16 ||
           (job->device->sm >= 80 && (shape->dtype == NT_BFLOAT16 || shape->tf32));
}

static bool are_runs(const nt_conv_job *job, int64_t count, nt_dtype dtype) {
    return job->aligned && count * (int64_t)nt_dtype_size(dtype) % 16 == 0;
}

/* Large tiles where they leave little empty, still fill the GPU, and fit in registers. */
static void choose_tile(const nt_conv_job *job, gather_config *config, int64_t rows,
                        int64_t columns) {
    const nt_conv_shape *shape = &job->conv.shape;
    const int64_t large_tiles =
        nt_ceil_div(rows, LARGE_TILE) * nt_ceil_div(columns, LARGE_TILE) * shape->groups;
    const bool plenty = shape->pass == NT_CONV_WEIGHT ? job->conv.y_pixels >= 4096
                                                      : large_tiles >= job->device->processors;
    const bool large = plenty && config->source_runs && shape->dtype != NT_FLOAT64;
    config->tile_rows = large && rows > SMALL_TILE ? LARGE_TILE : SMALL_TILE;
    const bool roomy = config->tensor_cores && config->other_runs;
    const bool fills = 4 * nt_round_up(columns, LARGE_TILE) <= 5 * nt_round_up(columns, SMALL_TILE);
    config->tile_columns = large && roomy && fills ? LARGE_TILE : SMALL_TILE;
    /* With 64 rows, a warp's sums would leave no registers for the windows. */
    config->warp_rows =
        config->tile_rows == SMALL_TILE && config->tile_columns == SMALL_TILE ? 16 : 32;
}

static gather_config configure_gather(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    const bool weight = shape->pass == NT_CONV_WEIGHT;
    gather_config config = {.args = arguments_of(job), .tensor_cores = has_tensor_cores(job)};
    const int64_t ins = config.args.source_channels.value, outs = config.args.out_channels;
    const int64_t terms = ins * job->conv.taps;
    const int64_t rows = weight ? outs : config.args.phases[0].pixels,
                  columns = weight ? terms : outs;
    config.source_runs = are_runs(job, ins, shape->dtype);
    config.other_runs = are_runs(job, shape->pass == NT_CONV_FORWARD ? terms : outs, shape->dtype);
    config.out_runs =
        are_runs(job, columns, weight ? nt_compute_dtype(shape->dtype) : shape->dtype);
    choose_tile(job, &config, rows, columns);
    config.args.row_tiles = nt_divisor_of(nt_ceil_div(rows, config.tile_rows));
    config.args.column_tiles = nt_divisor_of(nt_ceil_div(columns, config.tile_columns));
    /* A third stage helps only asynchronous copies, and costs resident blocks. */
    config.stages = job->device->sm >= 80 && config.source_runs ? 3 : 2;
    config.grid = (nt_cuda_grid){
        .blocks = {config.args.row_tiles.value * config.args.column_tiles.value * shape->groups},
        .threads = {NT_WARP_THREADS * config.tile_rows / config.warp_rows * config.tile_columns /
                    64},
        .shared_bytes =
            (size_t)(config.stages * (config.tile_rows + config.tile_columns)) * NT_LINE_BYTES};
    if (weight) {
        const int64_t per_processor =
            nt_min64(config.grid.threads[0] > 128 ? 1 : 4,
                     (int64_t)(job->device->shared_bytes / config.grid.shared_bytes));
        config.grid.blocks[1] =
            split_pixels(&config.args, NT_LINE_BYTES / (int)nt_dtype_size(shape->dtype),
                         config.grid.blocks[0], per_processor * job->device->processors);
    }
    return config;
}

static bool gather_accepts(const nt_conv_job *job, size_t *bytes) {
    const bool weight = job->conv.shape.pass == NT_CONV_WEIGHT;
    *bytes =
        weight ? nt_conv_partial_bytes(&job->conv, (int)configure_gather(job).grid.blocks[1]) : 0;
    return true;
}

static bool run_gather(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    gather_config config = configure_gather(job);
    const nt_dtype result =
        shape->pass == NT_CONV_WEIGHT ? nt_compute_dtype(shape->dtype) : shape->dtype;
    nt_cuda_function *kernel = nt_conv_kernel(
        job, "conv/conv_gather.cu", "conv_gather",
        NT_DEFINES({"DTYPE", shape->dtype}, {"RESULT_DTYPE", result}, {"PASS", shape->pass},
                   {"AXES", axes_in_use(shape)}, {"TILE_ROWS", config.tile_rows},
                   {"TILE_COLUMNS", config.tile_columns}, {"WARP_ROWS", config.warp_rows},
                   {"STAGES", config.stages}, {"TENSOR_CORES", config.tensor_cores},
                   {"SOURCE_RUNS", config.source_runs}, {"OTHER_RUNS", config.other_runs},
                   {"ALIGNED_OUT", config.out_runs}));
    launch_phases(job, kernel, config.grid, &config.args);
    return true;
}

const nt_conv_candidate nt_conv_gather = {"gather", gather_accepts, run_gather, NULL};

/* ---- Thin windows ---- */

static nt_cuda_grid thin_grid(const nt_conv_job *job) {
    const int warps = NT_THIN_THREADS / NT_WARP_THREADS, least_turns = 2;
    const int64_t across = nt_ceil_div(job->conv.shape.filters, 64);
    const int64_t resident =
        nt_max64(1, NT_THIN_BLOCKS * (int64_t)job->device->processors / across);
    const int64_t down =
        nt_min64(resident, nt_ceil_div(job->conv.y_pixels, 16 * warps * least_turns));
    return (nt_cuda_grid){.blocks = {across, down}, .threads = {NT_WARP_THREADS, warps}};
}

static bool thin_accepts(const nt_conv_job *job, size_t *bytes) {
    const nt_conv_shape *shape = &job->conv.shape;
    if (shape->pass == NT_CONV_TRANSPOSED || shape->groups != 1 || !nt_conv_is_flat(shape) ||
        shape->channels * job->conv.taps > NT_THIN_TERMS || nt_dtype_size(shape->dtype) != 2 ||
        !has_tensor_cores(job) || !are_runs(job, shape->filters, shape->dtype))
        return false;
    *bytes = shape->pass == NT_CONV_WEIGHT
                 ? nt_conv_partial_bytes(&job->conv, (int)thin_grid(job).blocks[1])
                 : 0;
    return true;
}

static bool run_thin(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    const nt_conv_arguments args = arguments_of(job);
    const nt_cuda_grid grid = thin_grid(job);
    nt_cuda_function *kernel =
        nt_conv_kernel(job, "conv/conv_thin.cu", "conv_thin",
                       NT_DEFINES({"DTYPE", shape->dtype}, {"PASS", shape->pass}, {"AXES", 2}));
    nt_cuda_launch_dependent(job->call, kernel, grid, &args, sizeof args);
    if (shape->pass == NT_CONV_WEIGHT) nt_conv_sum_partials(job, (int)grid.blocks[1]);
    return true;
}

const nt_conv_candidate nt_conv_thin = {"thin", thin_accepts, run_thin, NULL};

/* ---- Depthwise ---- */

static int depthwise_vector(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    const int vector = nt_packet_elements(shape->dtype);
    return job->aligned && shape->filters == 1 && shape->groups % vector == 0 ? vector : 1;
}

static nt_cuda_grid depthwise_grid(const nt_conv_job *job, nt_conv_arguments *args) {
    const int64_t slots = (int64_t)args->groups * args->out_channels / depthwise_vector(job);
    if (job->conv.shape.pass != NT_CONV_WEIGHT) {
        const int64_t threads = slots * nt_ceil_div(args->phases[0].pixels, NT_DEPTHWISE_PIXELS);
        return (nt_cuda_grid){.blocks = {nt_ceil_div(threads, NT_DEPTHWISE_THREADS)},
                              .threads = {NT_DEPTHWISE_THREADS}};
    }
    const int across = nt_power_of_two_for(slots, 8), lanes = NT_DEPTHWISE_THREADS / across;
    const int64_t columns = nt_ceil_div(slots, across),
                  tap_blocks = nt_ceil_div(args->taps, NT_DEPTHWISE_TAPS);
    const int splits = split_pixels(args, lanes, columns * tap_blocks,
                                    NT_DEPTHWISE_BLOCKS * (int64_t)job->device->processors);
    return (nt_cuda_grid){.blocks = {columns, splits, tap_blocks}, .threads = {across, lanes}};
}

static bool depthwise_accepts(const nt_conv_job *job, size_t *bytes) {
    if (!nt_conv_is_depthwise(&job->conv.shape)) return false;
    nt_conv_arguments args = arguments_of(job);
    /* One partial copy has room for the transposed weights too. */
    *bytes =
        nt_conv_partial_bytes(&job->conv, (int)nt_max64(1, depthwise_grid(job, &args).blocks[1]));
    return true;
}

static bool run_depthwise(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    const nt_defines defines =
        NT_DEFINES({"DTYPE", shape->dtype}, {"PASS", shape->pass}, {"AXES", axes_in_use(shape)},
                   {"VECTOR", depthwise_vector(job)});
    nt_conv_arguments args = arguments_of(job);
    if (shape->pass != NT_CONV_WEIGHT) {
        nt_conv_arguments transpose = args;
        args.other = job->call->workspace;
        const int64_t weights = (int64_t)shape->groups * shape->filters * args.taps;
        nt_cuda_launch_dependent(
            job->call, nt_conv_kernel(job, "conv/conv_depthwise.cu", "depthwise_weights", defines),
            (nt_cuda_grid){.blocks = {nt_ceil_div(weights, NT_DEPTHWISE_THREADS)},
                           .threads = {NT_DEPTHWISE_THREADS}},
            &transpose, sizeof transpose);
    }
    const nt_cuda_grid grid = depthwise_grid(job, &args);
    launch_phases(job, nt_conv_kernel(job, "conv/conv_depthwise.cu", "depthwise", defines), grid,
                  &args);
    return true;
}

const nt_conv_candidate nt_conv_depthwise = {"depthwise", depthwise_accepts, run_depthwise, NULL};
