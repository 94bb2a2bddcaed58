/* Launches packed_linear_hopper.cu. */
#include "cuda/quantized/packed_hopper.h"

#include "base/compiler.h"
#include "cuda/runtime/tensor_map.h"
#include "dispatch/both/packed.h"

enum { STEP_VALUES = NT_PACKED_STEP_RUNS * NT_RUN_CODES, ITEM_BYTES = 2, RING_BYTES = 192 << 10 };
enum { MOST_SPLITS = 16, MOST_GRID_ROWS = 65535 };
/* Up to the first many rows of x, its three launches repay only with many weights. Past the second,
 * unpacking the whole weight costs little beside the matmul. */
enum { MOST_FEW_ROWS = 64, MOST_ROWS = 1024, LEAST_ROWS = 17, MANY_RUNS = 1 << 19 };

bool nt_packed_hopper_takes(const nt_cuda_device *device, const nt_packed_arguments *args) {
    return device->has_wgmma && nt_cuda_has_tensor_maps() && args->batch >= LEAST_ROWS &&
           args->batch <= MOST_ROWS &&
           args->rows <= (int64_t)MOST_GRID_ROWS * NT_PACKED_HOPPER_ROWS &&
           (args->batch > MOST_FEW_ROWS || args->rows * args->runs >= MANY_RUNS);
}

typedef struct {
    int batch, steps, split_steps, splits;
    size_t ordered_bytes, partial_bytes;
} tiling;

/* A block's estimated clocks: its matmuls or its unpacking, and then its start and its results. */
static double block_clocks(int batch, int64_t steps) {
    return (double)(steps * nt_max64(8 * (int64_t)batch, 700) + 3000 + 16 * (int64_t)batch);
}

static tiling tiling_for(const nt_cuda_device *device, const nt_packed_arguments *args) {
    tiling best = {.steps = (int)nt_ceil_div(args->runs, NT_PACKED_STEP_RUNS)};
    double least = 0;
    for (int batch = 64; batch <= 256; batch *= 2) {
        const int64_t tiles =
            nt_ceil_div(args->batch, batch) * nt_ceil_div(args->rows, NT_PACKED_HOPPER_ROWS);
        for (int wanted = 1; wanted <= MOST_SPLITS; wanted++) {
            const int64_t steps = nt_ceil_div(best.steps, wanted),
                          splits = nt_ceil_div(best.steps, steps);
            const size_t partial_bytes =
                splits > 1 ? (size_t)(splits * args->batch * args->rows) * sizeof(float) : 0;
            /* Summing the splits is a launch, and moves some 16 bytes a clock on each SM. */
            const double summing =
                splits > 1 ? 3000 + (double)partial_bytes / (16.0 * device->processors) : 0;
            const double clocks =
                summing + (double)nt_ceil_div(tiles * splits, device->processors) *
                              block_clocks(batch, steps);
            if (best.batch && clocks >= least) continue;
            least = clocks;
            best = (tiling){batch, best.steps, (int)steps, (int)splits,
                            .partial_bytes = partial_bytes};
        }
    }
    best.ordered_bytes = (size_t)args->batch * (size_t)best.steps * STEP_VALUES * ITEM_BYTES;
    return best;
}

size_t nt_packed_hopper_workspace(const nt_cuda_device *device, const nt_packed_arguments *args) {
    const tiling tiles = tiling_for(device, args);
    return tiles.ordered_bytes + tiles.partial_bytes;
}

void nt_packed_hopper_run(const nt_call *call, const nt_cuda_device *device,
                          const nt_packed_arguments *common, int format) {
    const tiling tiles = tiling_for(device, common);
    const int64_t length = (int64_t)tiles.steps * STEP_VALUES;
    nt_packed_hopper_arguments args = {.common = *common,
                                       .ordered = call->workspace,
                                       .partials =
                                           (float *)((char *)call->workspace + tiles.ordered_bytes),
                                       .steps = tiles.steps,
                                       .split_steps = tiles.split_steps,
                                       .splits = tiles.splits};
    nt_cuda_tensor_map(&args.x, &(nt_tensor_layout){.data = args.ordered,
                                                    .dtype = call->out->dtype,
                                                    .sizes = {length, common->batch},
                                                    .strides = {1, length},
                                                    .box = {STEP_VALUES / 2, tiles.batch}});
    const int stage_bytes = tiles.batch * STEP_VALUES * ITEM_BYTES;
    const int stages = (int)nt_min64(RING_BYTES / stage_bytes, 4);
    const nt_defines defines =
        NT_DEFINES({"FORMAT", format}, {"DTYPE", call->out->dtype}, {"GROUPED", common->groups > 1},
                   {"BATCH", tiles.batch}, {"STAGES", stages});
    const char *const entries[] = {"packed_hopper_order", "packed_linear_hopper",
                                   "packed_hopper_sum"};
    const nt_cuda_grid grids[] = {
        {.blocks = {nt_ceil_div(common->batch * length / NT_RUN_CODES, NT_PACKED_THREADS)},
         .threads = {NT_PACKED_THREADS}},
        {.blocks = {nt_ceil_div(common->batch, tiles.batch),
                    nt_ceil_div(common->rows, NT_PACKED_HOPPER_ROWS), tiles.splits},
         .threads = {3 * 128},
         .shared_bytes = (size_t)stages * (size_t)(stage_bytes + 16)},
        {.blocks = {nt_ceil_div(common->rows, NT_PACKED_THREADS), common->batch},
         .threads = {NT_PACKED_THREADS}}};
    for (int i = 0; i < NT_COUNT_OF(grids) - (tiles.splits == 1); i++)
        nt_cuda_launch_dependent(
            call, nt_cuda_kernel(call, "quantized/packed_linear_hopper.cu", entries[i], defines),
            grids[i], &args, sizeof args);
}
