/* The candidates that run matmul_mma.cu. */
#include "cuda/matmul/matmul_tiles.h"

typedef struct {
    int rows, columns, warp_rows, stages;
    bool through_registers;
    int resident;
    double efficiency; /* its share of the tensor cores' speed */
} mma_variant;

/* Of an SM, in 16 bits with sums in float; TF32 has half. The figures are the makers', but from
 * sm_90 on mma.sync reaches only part of what the tensor cores can do. */
static double multiply_adds_a_clock(int sm) {
    if (sm == 90 || sm == 100) return 1300;
    return sm == 80 ? 1024 : 256;
}

static size_t shared_bytes_of(const mma_variant *variant) {
    return (size_t)variant->stages * (size_t)(variant->rows + variant->columns) * NT_LINE_BYTES;
}

static nt_packing packing_of(const nt_matmul_shape *shape, nt_operand_form form, bool whole_runs) {
    if (nt_dtype_size(shape->dtype) == 1 && !form.k_major) return NT_PACK_K_MAJOR;
    return whole_runs ? NT_PACK_NONE : NT_PACK_ALIGNED;
}

static bool configure_mma(const nt_matmul_job *job, nt_matmul_config *config) {
    const nt_matmul_shape *shape = &job->shape;
    const mma_variant *variant = config->candidate->variant;
    const int sm = job->device->sm;
    const int item_bytes = (int)nt_dtype_size(shape->dtype);
    const bool needs_sm_80 =
        (item_bytes > 1 && shape->dtype != NT_FLOAT16) || !variant->through_registers;
    if ((item_bytes > 2 && !shape->tf32) || (needs_sm_80 && sm < 80) ||
        shared_bytes_of(variant) > job->device->shared_bytes)
        return false;
    const double area = variant->rows * variant->columns;
    config->tiling =
        (nt_tiling){.rows = variant->rows,
                    .columns = variant->columns,
                    .depth = NT_LINE_BYTES / item_bytes,
                    .cluster = 1,
                    .resident = variant->resident,
                    .step_clocks = area * 64 / (multiply_adds_a_clock(sm) * variant->efficiency),
                    .item_clocks = 800 + area / 8,
                    .pack_a = packing_of(shape, shape->a, nt_a_is_whole_runs(shape)),
                    .pack_b = packing_of(shape, shape->b, nt_b_is_whole_runs(shape))};
    return nt_configure_tiles(job, config);
}

static void launch_mma(nt_tile_work *work) {
    const mma_variant *variant = work->config->candidate->variant;
    nt_cuda_function *kernel =
        nt_tile_kernel(work, "matmul/matmul_mma.cu", "matmul_mma",
                       NT_DEFINES({"WARP_ROWS", variant->warp_rows}, {"STAGES", variant->stages},
                                  {"THROUGH_REGISTERS", variant->through_registers}));
    const int warps = variant->rows / variant->warp_rows * (variant->columns / 64);
    const nt_cuda_grid grid = {
        .blocks = {work->items}, .threads = {32 * warps}, .shared_bytes = shared_bytes_of(variant)};
    nt_cuda_launch(work->job->call, kernel, grid, &work->args, sizeof work->args);
}

static bool run_mma(const nt_matmul_job *job, const nt_matmul_config *config) {
    return nt_run_tiles(job, config, launch_mma);
}

#define MMA(name, ...)                                                           \
    {                                                                            \
        name, configure_mma, run_mma, NULL, &(const mma_variant) { __VA_ARGS__ } \
    }

const nt_matmul_candidate nt_mma_candidates[] = {
    MMA("mma_128x256", 128, 256, 64, 3, false, 1, 0.9),
    MMA("mma_128x128", 128, 128, 64, 3, false, 2, 0.85),
    MMA("mma_64x64", 64, 64, 16, 3, false, 3, 0.5),
    MMA("turing_128x128", 128, 128, 32, 2, true, 1, 0.55),
    MMA("turing_64x64", 64, 64, 16, 2, true, 2, 0.35),
    {0}};
