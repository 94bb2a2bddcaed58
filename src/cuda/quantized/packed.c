/* The launchers for packed matrices. */
#include "dispatch/attrs/packed.h"

#include "base/compiler.h"
#include "cuda/quantized/packed_hopper.h"

enum { CODES, SCALES, X, BIAS };
enum { MOST_RUNS = 1 << 24 }; /* of a row, so that offsets within a block's rows fit 32 bits */

static int format_of(const nt_call *call) {
    return (int)((const nt_packed_attrs *)call->attrs)->format;
}

static nt_packed_arguments arguments_of(const nt_call *call, const nt_array *codes,
                                        const nt_array *values) {
    const int64_t runs = values->shape[1] / NT_RUN_CODES, groups = call->in[SCALES].shape[1];
    if (runs > MOST_RUNS)
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: got rows of %lld values; a GPU takes 2^29 at most",
                call->name, (long long)values->shape[1]);
    return (nt_packed_arguments){.codes = codes->data,
                                 .scales = call->in[SCALES].data,
                                 .values = values->data,
                                 .rows = codes->shape[0],
                                 .runs = (int32_t)runs,
                                 .groups = (int32_t)groups,
                                 .group_shift = nt_group_shift(runs, groups)};
}

static void convert(const nt_call *call, const char *entry, const nt_array *codes,
                    const nt_array *values, int threads_per_run) {
    const nt_packed_arguments arguments = arguments_of(call, codes, values);
    const nt_defines defines = NT_DEFINES({"FORMAT", format_of(call)}, {"DTYPE", values->dtype},
                                          {"SCALE_DTYPE", call->in[SCALES].dtype});
    const int64_t threads = arguments.rows * arguments.runs * threads_per_run;
    nt_cuda_launch(call, nt_cuda_kernel(call, "quantized/packed_convert.cu", entry, defines),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(threads, NT_PACKED_THREADS)},
                                  .threads = {NT_PACKED_THREADS}},
                   &arguments, sizeof arguments);
}

static void pack(const nt_call *call) { convert(call, "pack", call->out, call->in, 1); }
static void unpack(const nt_call *call) { convert(call, "unpack", call->in, call->out, 4); }

static void launch_simt(const nt_call *call, const nt_packed_arguments *arguments) {
    const int batch = arguments->batch == 1 ? 1 : arguments->batch <= 4 ? 4 : 8;
    const int rows = 4;
    const nt_defines defines = NT_DEFINES({"FORMAT", format_of(call)}, {"DTYPE", call->out->dtype},
                                          {"BATCH", batch}, {"ROWS", rows});
    const int64_t blocks = nt_ceil_div(arguments->rows, rows * NT_PACKED_THREADS / 32) *
                           nt_ceil_div(arguments->batch, batch);
    nt_cuda_launch(
        call,
        nt_cuda_kernel(call, "quantized/packed_linear_simt.cu", "packed_linear_simt", defines),
        (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_PACKED_THREADS}}, arguments,
        sizeof *arguments);
}

typedef struct {
    int tiles, x_tiles, warps;
} tiling;

static int64_t blocks_for(const nt_packed_arguments *arguments, int tiles, int x_tiles) {
    return nt_ceil_div(arguments->rows, 16 * tiles) * nt_ceil_div(arguments->batch, 8 * x_tiles);
}

/* Each block reads all of its x, so a larger batch wants larger blocks, while there are enough of
 * them for the GPU. Few blocks get more warps, to keep as many loads in flight. */
static tiling tiling_for(const nt_cuda_device *device, const nt_packed_arguments *arguments) {
    const int most_processors = device->processors * 9 / 10;
    if (arguments->batch > 16 && blocks_for(arguments, 4, 4) >= 2 * most_processors)
        return (tiling){4, 4, 4};
    const int x_tiles = arguments->batch > 8 ? 2 : 1;
    const int tiles = x_tiles == 2 && blocks_for(arguments, 2, 2) >= most_processors ? 2 : 1;
    const bool is_few = blocks_for(arguments, tiles, x_tiles) <= device->processors * 2 / x_tiles;
    return (tiling){tiles, x_tiles, is_few && arguments->runs > 32 ? 16 : 8};
}

static void launch_mma(const nt_call *call, const nt_packed_arguments *arguments, tiling shape) {
    const int rows = 16 * shape.tiles, batch = 8 * shape.x_tiles;
    const nt_defines defines =
        NT_DEFINES({"FORMAT", format_of(call)}, {"DTYPE", call->out->dtype},
                   {"GROUPED", arguments->groups > 1}, {"TILES", shape.tiles},
                   {"X_TILES", shape.x_tiles}, {"WARPS", shape.warps});
    const nt_cuda_grid grid = {
        .blocks = {blocks_for(arguments, shape.tiles, shape.x_tiles)},
        .threads = {32 * shape.warps},
        .shared_bytes = sizeof(float) * (size_t)(shape.warps * batch * (rows + NT_PACKED_PADDING))};
    nt_cuda_launch_dependent(
        call, nt_cuda_kernel(call, "quantized/packed_linear_mma.cu", "packed_linear_mma", defines),
        grid, arguments, sizeof *arguments);
}

typedef struct {
    const nt_cuda_device *device;
    nt_packed_arguments arguments;
    bool has_tensor_cores, is_for_hopper;
} linear_job;

static linear_job describe(const nt_call *call) {
    const nt_array *x = &call->in[X];
    linear_job job = {.device = nt_cuda_device_of(call),
                      .arguments = arguments_of(call, call->in, x)};
    if (nt_failed()) return job;
    job.arguments.batch = (int32_t)nt_min64(x->shape[0], INT32_MAX);
    job.has_tensor_cores =
        x->dtype == NT_FLOAT16 || (x->dtype == NT_BFLOAT16 && job.device->sm >= 80);
    job.is_for_hopper = job.has_tensor_cores && nt_packed_hopper_takes(job.device, &job.arguments);
    return job;
}

static void linear(const nt_call *call) {
    linear_job job = describe(call);
    if (nt_failed()) return;
    job.arguments.bias = call->in[BIAS].data;
    job.arguments.out = call->out->data;
    if (job.is_for_hopper) nt_packed_hopper_run(call, job.device, &job.arguments, format_of(call));
    else if (job.has_tensor_cores)
        launch_mma(call, &job.arguments, tiling_for(job.device, &job.arguments));
    else launch_simt(call, &job.arguments);
}

static size_t workspace_bytes(const nt_call *call) {
    const linear_job job = describe(call);
    return job.is_for_hopper ? nt_packed_hopper_workspace(job.device, &job.arguments) : 0;
}

/* The portable kernels unpack the weight again for every few rows of x. */
static nt_fit fit(const nt_call *call) {
    enum { MOST_MMA_ROWS = 128, MOST_SIMT_ROWS = 16 };
    const linear_job job = describe(call);
    const int most = job.has_tensor_cores ? MOST_MMA_ROWS : MOST_SIMT_ROWS;
    return job.is_for_hopper || job.arguments.batch <= most ? NT_RUNS_FASTER : NT_RUNS_SLOWER;
}

const nt_kernel nt_cuda_pack = {.run = pack};
const nt_kernel nt_cuda_unpack = {.run = unpack};
const nt_kernel nt_cuda_packed_linear = {
    .run = linear, .workspace_bytes = workspace_bytes, .fit = fit};
